#include "data/tokenizers/unicode.h"

#include <utf8proc.h>

#include <vector>

#include "data/tokenizers/regex.h"

namespace baton {
namespace {

constexpr uint8_t kClassMask = 3;
constexpr uint8_t kWordBit = 4;

// Asks PCRE2 about every character, so that the scanners for well-known patterns and the regular
// expressions for all others share one version of Unicode.
std::vector<uint8_t> tabulate_properties() {
  std::string characters;
  for (char32_t code = 0; code < 0xD800; ++code) append_utf8(code, characters);
  for (char32_t code = 0xE000; code < 0x40000; ++code) append_utf8(code, characters);
  for (char32_t code = 0xE0000; code < 0xE1000; ++code)
    append_utf8(code, characters);  // All else is unassigned.

  std::vector<uint8_t> table(kNotUtf8 + 1);
  const auto mark = [&](std::string_view pattern, uint8_t bits) {
    const Regex regex(pattern);
    RegexMatcher matcher(regex);
    for (size_t at = 0; const auto match = matcher.find(characters, at);) {
      for (at = match->begin; at < match->end;) {
        const Character next = first_character(std::string_view(characters).substr(at));
        table[next.code] |= bits;
        at += next.size;
      }
    }
  };
  mark(R"(\p{L}+)", static_cast<uint8_t>(CharClass::Letter));
  mark(R"(\p{N}+)", static_cast<uint8_t>(CharClass::Number));
  mark(R"(\s+)", static_cast<uint8_t>(CharClass::Space));
  mark(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}]+)", kWordBit);
  return table;
}

uint8_t properties(char32_t code) {
  static const std::vector<uint8_t> table = tabulate_properties();
  return table[code];
}

}  // namespace

Character decode_multibyte(std::string_view text) {
  utf8proc_int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  if (size <= 0) return {kNotUtf8, 1};
  return {static_cast<char32_t>(code), static_cast<uint32_t>(size)};
}

Character last_character(std::string_view text) {
  for (size_t size = 1; size <= 4 && size <= text.size(); ++size) {
    const Character last = first_character(text.substr(text.size() - size));
    if (last.code != kNotUtf8 && last.size == size) return last;
  }
  return {kNotUtf8, 1};
}

bool contains_character(std::string_view text, char32_t code) {
  for (; !text.empty(); text.remove_prefix(first_character(text).size)) {
    if (first_character(text).code == code) return true;
  }
  return false;
}

size_t utf8_prefix(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    const Character next = first_character(text.substr(at));
    if (next.code == kNotUtf8) break;
    at += next.size;
  }
  return at;
}

void append_utf8(char32_t code, std::string& text) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

CharClass class_beyond_ascii(char32_t code) { return static_cast<CharClass>(properties(code) & kClassMask); }

bool is_word_character(char32_t code) { return (properties(code) & kWordBit) != 0; }

void append_lowercase(char32_t code, std::string& text) {
  if (code == U'\u0130') {  // The only capital whose lower case is two characters.
    text += "i\u0307";
    return;
  }
  // utf8proc may know capitals of a newer Unicode than the classes do; those stay as they are.
  append_utf8(is_word_character(code) ? utf8proc_tolower(static_cast<utf8proc_int32_t>(code)) : code, text);
}

}  // namespace baton
