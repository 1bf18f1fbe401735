#pragma once

// The well-known split patterns, written out as code. Each function measures the first piece of a text that
// is not empty.

#include <string_view>

#include "data/tokenizers/unicode.h"

namespace baton {

inline bool is_newline(char32_t code) { return code == '\r' || code == '\n'; }

// 's|'t|'re|'ve|'m|'ll|'d, or 0.
inline size_t contraction_length(std::string_view text, bool ignore_case) {
  if (text.size() < 2 || text[0] != '\'') return 0;
  if (ignore_case && text.starts_with("'\u017F")) return 3;  // The long s folds to s.
  const auto letter = [&](size_t at) {
    const char c = at < text.size() ? text[at] : '\0';
    return ignore_case && c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
  };
  const int first = letter(1);
  if (first == 's' || first == 't' || first == 'm' || first == 'd') return 2;
  if (first == 'r' || first == 'v') return letter(2) == 'e' ? 3 : 0;
  return first == 'l' && letter(2) == 'l' ? 3 : 0;
}

// \s+(?!\S)|\s+, given the length of the white space: its last character is left to the word after it.
inline size_t space_length(std::string_view text, size_t run) {
  if (run == text.size()) return run;
  const size_t last = last_character(text.substr(0, run)).size;
  return last == run ? run : run - last;
}

inline size_t gpt2_length(std::string_view text) {
  if (const size_t length = contraction_length(text, false)) return length;
  const size_t start = text[0] == ' ' && text.size() > 1 ? 1 : 0;
  const CharClass kind = class_of(first_character(text.substr(start)).code);
  const size_t end = skip_class(text, start, kind);
  return kind == CharClass::Space ? space_length(text, end) : end;
}

inline size_t llama3_length(std::string_view text, int most_digits) {
  if (const size_t length = contraction_length(text, true)) return length;
  const Character first = first_character(text);
  const CharClass kind = class_of(first.code);
  size_t end = first.size;
  if (kind == CharClass::Number) {
    for (int digits = 1; digits < most_digits && end < text.size(); ++digits) {
      const Character next = first_character(text.substr(end));
      if (class_of(next.code) != CharClass::Number) break;
      end += next.size;
    }
    return end;
  }
  if (!is_newline(first.code)) {
    end = skip_class(text, end, CharClass::Letter);
    if (kind == CharClass::Letter || end > first.size) return end;
  }
  if (kind == CharClass::Other || first.code == ' ') {
    end = skip_class(text, end, CharClass::Other);
    if (kind == CharClass::Other || end > first.size) {
      while (end < text.size() && is_newline(text[end])) ++end;
      return end;
    }
  }
  end = skip_class(text, end, CharClass::Space);
  const size_t newline = text.substr(0, end).find_last_of("\r\n");
  return newline == std::string_view::npos ? space_length(text, end) : newline + 1;
}

// With `each`, every digit is a piece. Otherwise every run of digits is.
inline size_t digits_length(std::string_view text, bool each) {
  const Character first = first_character(text);
  if (class_of(first.code) == CharClass::Number)
    return each ? first.size : skip_class(text, 0, CharClass::Number);
  size_t end = first.size;
  while (end < text.size()) {
    const Character next = first_character(text.substr(end));
    if (class_of(next.code) == CharClass::Number) break;
    end += next.size;
  }
  return end;
}

}  // namespace baton
