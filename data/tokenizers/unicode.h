#pragma once

// UTF-8, and the classes of characters that pre-tokenizers tell apart.

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace baton {

inline constexpr char32_t kNotUtf8 = 0x110000;

// A code point and the bytes that it takes. A byte that is not UTF-8 stands alone, as kNotUtf8.
struct Character {
  char32_t code;
  uint32_t size;
};

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

Character decode_multibyte(std::string_view text);

// `text` must not be empty.
inline Character first_character(std::string_view text) {
  const auto byte = static_cast<unsigned char>(text.front());
  return byte < 0x80 ? Character{byte, 1} : decode_multibyte(text);
}
Character last_character(std::string_view text);

// The code point of a text that is one character, and kNotUtf8 for any other text.
inline char32_t only_character(std::string_view text) {
  return !text.empty() && first_character(text).size == text.size() ? first_character(text).code : kNotUtf8;
}

bool contains_character(std::string_view text, char32_t code);

// The length of the longest start of `text` that is UTF-8.
size_t utf8_prefix(std::string_view text);

void append_utf8(char32_t code, std::string& text);

// \p{L}, \p{N}, \s and the rest, which includes kNotUtf8.
enum class CharClass : uint8_t { Other, Letter, Number, Space };

inline constexpr auto kAsciiClasses = [] {
  std::array<CharClass, 0x80> classes{};
  for (int c = 'a'; c <= 'z'; ++c) classes[c] = classes[c - 'a' + 'A'] = CharClass::Letter;
  for (int c = '0'; c <= '9'; ++c) classes[c] = CharClass::Number;
  for (const unsigned char c : std::string_view(" \t\n\v\f\r")) classes[c] = CharClass::Space;
  return classes;
}();

CharClass class_beyond_ascii(char32_t code);

inline CharClass class_of(char32_t code) {
  return code < 0x80 ? kAsciiClasses[code] : class_beyond_ascii(code);
}

// The end of the run of characters of class `wanted` that starts at byte `at`.
inline size_t skip_class(std::string_view text, size_t at, CharClass wanted) {
  while (at < text.size()) {
    const Character next = first_character({text.data() + at, text.size() - at});
    if (class_of(next.code) != wanted) break;
    at += next.size;
  }
  return at;
}

// \w as Unicode defines it: alphabetic characters, marks, digits, connectors and joiners.
bool is_word_character(char32_t code);

// Without regard to context, so a final sigma gets no special form.
void append_lowercase(char32_t code, std::string& text);

}  // namespace baton
