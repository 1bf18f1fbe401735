#pragma once

// Cuts a template into tokens, with Jinja's trim_blocks and lstrip_blocks on, as transformers has them.

#include <string>
#include <string_view>
#include <vector>

namespace baton::jinja {

enum class TokenType { Text, Name, String, Integer, Float, Punctuation, End };

// The tags' delimiters are punctuation too: {{ }} {% %}
struct Token {
  TokenType type;
  std::string text;  // A string has its escapes decoded, and a number has no underscores.
  int line;
};

// The last token is End. `line` follows the progress, so after an InputError it says where the fault is.
std::vector<Token> tokenize(std::string_view source, int& line);

}  // namespace baton::jinja
