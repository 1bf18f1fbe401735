#include "data/jinja/strings.h"

#include <utf8proc.h>

#include <array>
#include <cstring>

namespace baton::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool continues_code_point(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

utf8proc_category_t category(char32_t code) { return utf8proc_category(static_cast<int32_t>(code)); }

CodePoint last_code_point(std::string_view text) {
  size_t size = 1;
  while (size < 4 && size < text.size() && continues_code_point(text[text.size() - size])) ++size;
  const CodePoint last = first_code_point(text.substr(text.size() - size));
  return last.size == size ? last : CodePoint{0xFFFD, 1};
}

// How many bytes at one side of `text` are code points that pass `test`.
template <typename Test>
size_t run_at(Side side, std::string_view text, Test test) {
  size_t size = 0;
  while (size < text.size()) {
    const CodePoint next = side == Side::Left ? first_code_point(text.substr(size))
                                              : last_code_point(text.substr(0, text.size() - size));
    if (!test(next.code)) break;
    size += next.size;
  }
  return size;
}

// Removes `size` bytes from one side of `string`, and returns them.
Value take_from(Side side, Value& string, size_t size) {
  const size_t cut = side == Side::Left ? size : string.size() - size;
  const Value left = string.substring(0, cut);
  const Value right = string.substring(cut, string.size());
  string = side == Side::Left ? right : left;
  return side == Side::Left ? left : right;
}

bool ends_line(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

}  // namespace

CodePoint first_code_point(std::string_view text) {
  if (static_cast<unsigned char>(text[0]) < 0x80) return {static_cast<char32_t>(text[0]), 1};
  int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  return size > 0 ? CodePoint{static_cast<char32_t>(code), static_cast<size_t>(size)} : CodePoint{0xFFFD, 1};
}

std::string to_utf8(char32_t code) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<int32_t>(code), bytes.data());
  return {reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(size)};
}

size_t count_code_points(std::string_view text) {
  return text.size() - std::ranges::count_if(text, continues_code_point);
}

size_t byte_offset(std::string_view text, size_t index) {
  for (size_t at = 0; at < text.size(); ++at) {
    if (!continues_code_point(text[at]) && index-- == 0) return at;
  }
  return text.size();
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return code == 0x85 || (category(code) >= UTF8PROC_CATEGORY_ZS && category(code) <= UTF8PROC_CATEGORY_ZP);
}

bool is_letter(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_LO;
}

bool is_digit(char32_t code) { return category(code) == UTF8PROC_CATEGORY_ND; }
bool is_upper(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LU; }
bool is_lower(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LL; }

bool is_printable(char32_t code) {
  return code == ' ' || (category(code) != UTF8PROC_CATEGORY_CN && category(code) < UTF8PROC_CATEGORY_ZS);
}

size_t leading_space(std::string_view text) { return run_at(Side::Left, text, is_space); }
size_t trailing_space(std::string_view text) { return run_at(Side::Right, text, is_space); }

size_t find_first(Runtime& runtime, std::string_view text, std::string_view part, size_t from) {
  // Unlike std::string_view::find, memmem takes linear time on any input.
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  const size_t at = found == nullptr ? kNowhere : static_cast<const char*>(found) - text.data();
  runtime.read(std::min(at, text.size()) - from + part.size());
  return at;
}

size_t find_last(Runtime& runtime, std::string_view text, std::string_view part) {
  for (size_t end = text.size() + 1; end-- > part.size();) {
    runtime.read(8 + part.size());
    if (text.substr(0, end).ends_with(part)) return end - part.size();
  }
  return kNowhere;
}

Value strip(Runtime& runtime, Value string, Side side, std::optional<std::string_view> characters) {
  const auto stripped = [&](char32_t code) {
    runtime.step();
    return characters ? find_first(runtime, *characters, to_utf8(code)) != kNowhere : is_space(code);
  };
  for (const Side end : {Side::Left, Side::Right}) {
    if (side == end || side == Side::Both) take_from(end, string, run_at(end, string.view(), stripped));
  }
  return string;
}

Array<Value> split(Runtime& runtime, Value string, std::optional<std::string_view> separator, int64_t limit,
                   Side from) {
  if (separator && separator->empty()) throw InputError("a string cannot be split at an empty separator");
  Array<Value> pieces;
  if (separator) {
    for (; limit < 0 || pieces.size < limit; take_from(from, string, separator->size())) {
      const size_t at = from == Side::Left ? find_first(runtime, string.view(), *separator)
                                           : find_last(runtime, string.view(), *separator);
      if (at == kNowhere) break;
      const size_t size = from == Side::Left ? at : string.size() - at - separator->size();
      pieces.push(runtime, take_from(from, string, size));
    }
  } else {
    runtime.step(string.size() / 2);
    string = strip(runtime, string, from);
    for (; string.size() > 0 && (limit < 0 || pieces.size < limit); string = strip(runtime, string, from)) {
      const size_t size = run_at(from, string.view(), [](char32_t code) { return !is_space(code); });
      pieces.push(runtime, take_from(from, string, size));
    }
  }
  if (separator || string.size() > 0) pieces.push(runtime, string);
  if (from == Side::Right) std::ranges::reverse(pieces);
  return pieces;
}

Array<Value> split_lines(Runtime& runtime, Value string, bool keep_ends) {
  runtime.step(string.size() / 2);
  Array<Value> lines;
  while (string.size() > 0) {
    const size_t size = run_at(Side::Left, string.view(), [](char32_t code) { return !ends_line(code); });
    const std::string_view rest = string.view().substr(size);
    const size_t end = rest.empty() ? 0 : rest.starts_with("\r\n") ? 2 : first_code_point(rest).size;
    const Value line = take_from(Side::Left, string, size + end);
    lines.push(runtime, keep_ends ? line : line.substring(0, size));
  }
  return lines;
}

Value replace(Runtime& runtime, Value string, std::string_view old, Value replacement, int64_t limit) {
  const std::string_view text = string.view();
  StringBuilder builder(runtime);
  size_t copied = 0;
  for (size_t from = 0, done = 0; from <= text.size() && done < static_cast<size_t>(limit); ++done) {
    runtime.step();
    const size_t at = find_first(runtime, text, old, from);
    if (at == kNowhere && done == 0) return string;
    if (at == kNowhere) break;
    builder.append(string.substring(copied, at));
    builder.append(replacement);
    from = copied = at + old.size();
    if (old.empty()) from += from < text.size() ? first_code_point(text.substr(from)).size : 1;
  }
  builder.append(string.substring(copied, text.size()));
  return builder.finish();
}

Value pad(Runtime& runtime, Value string, int64_t width, Side side, std::string_view fill) {
  runtime.read(string.size());
  const auto length = static_cast<int64_t>(count_code_points(string.view()));
  if (width <= length) return string;
  const int64_t missing = width - length;
  const int64_t left = side == Side::Left    ? missing
                       : side == Side::Right ? 0
                                             : missing / 2 + (missing & width & 1);
  StringBuilder builder(runtime);
  builder.append_copies(fill, left);
  builder.append(string);
  builder.append_copies(fill, missing - left);
  return builder.finish();
}

Value change_case(Runtime& runtime, Value string, Case wanted) {
  runtime.step(string.size());
  StringBuilder builder(runtime);
  bool upper = wanted != Case::Lower;
  append_substituted(builder, string, [&](char32_t code) -> std::optional<std::string> {
    const bool raise = upper;
    if (wanted == Case::Capitalized) upper = false;
    if (wanted == Case::Title) upper = !is_upper(code) && !is_lower(code);
    if (wanted == Case::TitleFilter)
      upper = is_space(code) || std::u32string_view(U"-({[<").find(code) != kNowhere;
    if (raise && code == U'\u00DF') return wanted == Case::Title || wanted == Case::Capitalized ? "Ss" : "SS";
    if (!raise && code == U'\u0130') return "i\u0307";
    const char32_t changed = (raise ? utf8proc_toupper : utf8proc_tolower)(static_cast<int32_t>(code));
    if (changed == code) return std::nullopt;
    return to_utf8(changed);
  });
  return builder.finish();
}

Value escape_html(Runtime& runtime, Value string) {
  if (string.is(Kind::Markup)) return string;
  StringBuilder builder(runtime);
  append_substituted(builder, string, [](char32_t code) -> std::optional<std::string> {
    if (code == '&') return "&amp;";
    if (code == '<') return "&lt;";
    if (code == '>') return "&gt;";
    if (code == '\'') return "&#39;";
    if (code == '"') return "&#34;";
    return std::nullopt;
  });
  return builder.finish().as(Kind::Markup);
}

}  // namespace baton::jinja
