#include "data/formats/text_stream.h"

#include <utf8proc.h>

#include <algorithm>

#include "base/error.h"

namespace baton {
namespace {

constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
constexpr char32_t kReplacement = 0xFFFD;
constexpr char32_t kSwappedNewline = 0x0A00;  // Not a character.

constexpr bool is_control(char32_t c) { return c < '\a' || (c > '\r' && c < ' ' && c != '\x1B'); }
constexpr bool is_high_surrogate(char32_t c) { return (c & ~0x3FFU) == 0xD800; }
constexpr bool is_low_surrogate(char32_t c) { return (c & ~0x3FFU) == 0xDC00; }

// Passes the whole characters of `bytes` to `emit`, lone surrogates as U+FFFD. Returns the bytes that it
// used.
size_t decode_utf16(std::string_view bytes, TextEncoding encoding, const auto& emit) {
  const size_t high = encoding == TextEncoding::Utf16Le ? 1 : 0;
  const auto unit = [&](size_t at) -> char32_t {
    return static_cast<uint8_t>(bytes[at + high]) << 8 | static_cast<uint8_t>(bytes[at + 1 - high]);
  };
  size_t at = 0;
  for (; at + 2 <= bytes.size(); at += 2) {
    const char32_t first = unit(at);
    if (is_high_surrogate(first) && at + 4 > bytes.size()) break;
    if (is_high_surrogate(first) && is_low_surrogate(unit(at + 2))) {
      at += 2;
      emit(0x10000 + ((first & 0x3FF) << 10 | (unit(at) & 0x3FF)));
    } else {
      emit(is_high_surrogate(first) || is_low_surrogate(first) ? kReplacement : first);
    }
  }
  return at;
}

// The ASCII characters of `head` when read in this encoding, or 0 if it then is not text.
size_t ascii_as_utf16(std::string_view head, TextEncoding encoding) {
  size_t ascii = 0;
  size_t strange = 0;
  decode_utf16(head, encoding, [&](char32_t c) {
    ascii += c < 0x80;
    strange += is_control(c) || c == kSwappedNewline || (c >= kReplacement && c <= 0xFFFF);
  });
  return strange * 500 <= head.size() ? ascii : 0;
}

// `head` may end inside a character.
bool is_utf8(std::string_view head) {
  while (!head.empty()) {
    utf8proc_int32_t c = 0;
    const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(head.data()), std::ssize(head), &c);
    if (size < 0) return head.size() < 4;
    head.remove_prefix(size);
  }
  return true;
}

class TextStream final : public ByteStream {
 public:
  TextStream(ByteStream& source, TextEncoding encoding, std::string name)
      : source_(source), encoding_(encoding), name_(std::move(name)) {}

 private:
  std::string_view fetch() override {
    for (text_.clear(); text_.empty();) {
      const std::string_view block = source_.next();
      if (block.empty() && !undecoded_.empty()) {
        throw InputError("{} is truncated: its UTF-16 text ends inside a character.", name_);
      }
      if (block.empty()) return std::exchange(held_return_, false) ? "\r" : "";
      std::string_view utf8 = to_utf8(block);
      if (std::exchange(at_start_, false) && utf8.starts_with(kUtf8Mark))
        utf8.remove_prefix(kUtf8Mark.size());
      if (!utf8.empty() && !held_return_ && utf8.find('\r') == std::string_view::npos) return utf8;
      drop_returns(utf8);
    }
    return text_;
  }

  std::string_view to_utf8(std::string_view block) {
    if (encoding_ != TextEncoding::Utf16Le && encoding_ != TextEncoding::Utf16Be) return block;
    undecoded_ += block;
    decoded_.resize(undecoded_.size() / 2 * 3);
    size_t size = 0;
    undecoded_.erase(0, decode_utf16(undecoded_, encoding_, [&](char32_t c) {
                       size += utf8proc_encode_char(c, reinterpret_cast<uint8_t*>(&decoded_[size]));
                     }));
    return std::string_view(decoded_).substr(0, size);
  }

  // A CR is held back until the next byte, which may be in the next block, shows whether it ends a line.
  void drop_returns(std::string_view text) {
    while (!text.empty()) {
      if (held_return_ && text.front() != '\n') text_ += '\r';
      const size_t end = std::min(text.find('\r'), text.size());
      text_ += text.substr(0, end);
      held_return_ = end < text.size();
      text.remove_prefix(end + held_return_);
    }
  }

  ByteStream& source_;
  TextEncoding encoding_;
  std::string name_;
  std::string undecoded_;
  std::string decoded_;
  std::string text_;
  bool at_start_ = true;
  bool held_return_ = false;
};

}  // namespace

TextEncoding detect_encoding(std::string_view head) {
  if (head.starts_with("\xFF\xFE")) return TextEncoding::Utf16Le;
  if (head.starts_with("\xFE\xFF")) return TextEncoding::Utf16Be;
  const bool utf8 = is_utf8(head);
  const auto controls = std::ranges::count_if(head, [](uint8_t byte) { return is_control(byte); });
  if (controls * 100 <= std::ssize(head)) return utf8 ? TextEncoding::Utf8 : TextEncoding::OtherBytes;

  // Nearly any bytes decode as UTF-16, so those that are also UTF-8 need more than a stray zero to count.
  const size_t little = ascii_as_utf16(head, TextEncoding::Utf16Le);
  const size_t big = ascii_as_utf16(head, TextEncoding::Utf16Be);
  if (std::max(little, big) <= (utf8 ? head.size() / 32 + 1 : 0)) return TextEncoding::Binary;
  return little >= big ? TextEncoding::Utf16Le : TextEncoding::Utf16Be;
}

std::unique_ptr<ByteStream> text_stream(ByteStream& source, TextEncoding encoding, std::string name) {
  return std::make_unique<TextStream>(source, encoding, std::move(name));
}

}  // namespace baton
