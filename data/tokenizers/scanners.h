#pragma once

// The well-known split patterns, written out as code. Each function measures the first piece of a text that
// is not empty.

#include <string_view>

namespace baton {

inline bool is_newline(char32_t code) { return code == '\r' || code == '\n'; }

size_t gpt2_length(std::string_view text);
size_t llama3_length(std::string_view text, int most_digits);

// With `each`, every digit is a piece. Otherwise every run of digits is.
size_t digits_length(std::string_view text, bool each);

}  // namespace baton
