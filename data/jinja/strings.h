#pragma once

// Python's operations on strings, which count in code points. All keep the provenance of the bytes.

#include <optional>
#include <string>
#include <string_view>

#include "data/jinja/value.h"

namespace baton::jinja {

// A byte that is not UTF-8 stands alone, as U+FFFD.
struct CodePoint {
  char32_t code;
  size_t size;
};
CodePoint first_code_point(std::string_view text);
std::string to_utf8(char32_t code);

size_t count_code_points(std::string_view text);
// Where the code point of this index starts, or the size of `text` if it has too few.
size_t byte_offset(std::string_view text, size_t index);

bool is_space(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_upper(char32_t code);
bool is_lower(char32_t code);
bool is_printable(char32_t code);
size_t leading_space(std::string_view text);
size_t trailing_space(std::string_view text);

// These return std::string_view::npos if `part` does not occur.
size_t find_first(Runtime& runtime, std::string_view text, std::string_view part, size_t from = 0);
size_t find_last(Runtime& runtime, std::string_view text, std::string_view part);

enum class Side { Left, Right, Both };

// Without `characters` or `separator`, these go by white space. A negative `limit` is no limit.
Value strip(Runtime& runtime, Value string, Side side, std::optional<std::string_view> characters = {});
Array<Value> split(Runtime& runtime, Value string, std::optional<std::string_view> separator, int64_t limit,
                   Side from);
Array<Value> split_lines(Runtime& runtime, Value string, bool keep_ends);
Value replace(Runtime& runtime, Value string, std::string_view old, Value replacement, int64_t limit);
Value pad(Runtime& runtime, Value string, int64_t width, Side side, std::string_view fill = " ");

enum class Case {
  Lower,
  Upper,
  Capitalized,
  Title,       // As str.title: a word starts after anything but a letter.
  TitleFilter  // As the filter: a word starts after a space, a hyphen or an opening bracket.
};
Value change_case(Runtime& runtime, Value string, Case wanted);

// Gives Markup.
Value escape_html(Runtime& runtime, Value string);

// Appends `string`, with each code point for which substitute(code) gives a std::string replaced by that.
template <typename Substitute>
void append_substituted(StringBuilder& builder, Value string, Substitute substitute) {
  string.for_each_span([&](std::string_view bytes, Provenance provenance) {
    size_t copied = 0;
    for (size_t at = 0; at < bytes.size();) {
      const auto byte = static_cast<unsigned char>(bytes[at]);
      const CodePoint next = byte < 0x80 ? CodePoint{byte, 1} : first_code_point(bytes.substr(at));
      if (const std::optional<std::string> other = substitute(next.code)) {
        builder.append(bytes.substr(copied, at - copied), provenance);
        builder.append(*other, provenance);
        copied = at + next.size;
      }
      at += next.size;
    }
    builder.append(bytes.substr(copied), provenance);
  });
}

}  // namespace baton::jinja
