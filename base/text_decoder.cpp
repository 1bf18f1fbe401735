#include "base/text_decoder.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <utility>

#include "base/error.h"

namespace baton {
namespace {

constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
constexpr std::string_view kLittleEndianMark = "\xFF\xFE";
constexpr std::string_view kBigEndianMark = "\xFE\xFF";
constexpr std::string_view kReplacementCharacter = "\uFFFD";
constexpr size_t kUtf16UnitBytes = 2;

}  // namespace

bool has_utf16_mark(std::string_view bytes) {
  return bytes.starts_with(kLittleEndianMark) || bytes.starts_with(kBigEndianMark);
}

std::string_view TextDecoder::decode(std::string_view block) {
  if (!at_start_ && !from_utf16_) return without_crlf(block);
  pending_ += block;
  if (at_start_ && pending_.size() < kUtf8Mark.size()) return {};
  return without_crlf(convert_pending());
}

std::string_view TextDecoder::finish() {
  text_ = std::string(without_crlf(convert_pending()));
  if (!pending_.empty()) throw InputError("{} is truncated: its UTF-16 text ends inside a character.", name_);
  if (std::exchange(held_return_, false)) text_ += '\r';
  return text_;
}

void TextDecoder::read_mark() {
  if (pending_.starts_with(kUtf8Mark)) {
    pending_.erase(0, kUtf8Mark.size());
  } else if (has_utf16_mark(pending_)) {
    iconv_t converter = iconv_open("UTF-8", pending_.starts_with(kBigEndianMark) ? "UTF-16BE" : "UTF-16LE");
    if (reinterpret_cast<intptr_t>(converter) == -1)
      throw InputError("{} is in UTF-16, which this system's iconv cannot read. Save it as UTF-8.", name_);
    from_utf16_.reset(converter);
    pending_.erase(0, kUtf16UnitBytes);
  }
}

// Leaves an incomplete last character in `pending_`.
std::string_view TextDecoder::convert_pending() {
  if (std::exchange(at_start_, false)) read_mark();
  if (!from_utf16_) return converted_ = std::exchange(pending_, {});

  converted_.resize(pending_.size() / kUtf16UnitBytes * 3);  // A unit becomes at most 3 bytes.
  char* in = pending_.data();
  char* out = converted_.data();
  size_t in_left = pending_.size();
  size_t out_left = converted_.size();
  while (iconv(from_utf16_.get(), &in, &in_left, &out, &out_left) == static_cast<size_t>(-1) &&
         errno == EILSEQ) {
    // This unit is half of a surrogate pair, and the other half is missing.
    out = std::ranges::copy(kReplacementCharacter, out).out;
    out_left -= kReplacementCharacter.size();
    in += kUtf16UnitBytes;
    in_left -= kUtf16UnitBytes;
  }
  pending_.erase(0, pending_.size() - in_left);
  return {converted_.data(), out};
}

// A CR is held back until the next byte, which may be in the next block, shows whether it ends a line.
std::string_view TextDecoder::without_crlf(std::string_view text) {
  if (!held_return_ && text.find('\r') == std::string_view::npos) return text;
  text_.clear();
  while (!text.empty()) {
    if (held_return_ && text.front() != '\n') text_ += '\r';
    const size_t end = std::min(text.find('\r'), text.size());
    text_ += text.substr(0, end);
    held_return_ = end < text.size();
    text.remove_prefix(end + held_return_);
  }
  return text_;
}

void TextDecoder::CloseConverter::operator()(void* converter) const {
  iconv_close(static_cast<iconv_t>(converter));
}

std::string decode_text(std::string_view bytes, const std::string& name) {
  TextDecoder decoder(name);
  std::string text(decoder.decode(bytes));
  text += decoder.finish();
  return text;
}

}  // namespace baton
