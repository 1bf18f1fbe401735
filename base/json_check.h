#pragma once

// A pass over JSON text that builds no values. It runs before the text is parsed, so that an absurd document
// is refused before it takes memory. It also finds a repeated key, which nlohmann/json would accept silently.

#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

struct JsonLimits {
  size_t depth = 32;
  size_t values = std::numeric_limits<size_t>::max();
  size_t keys_per_object = std::numeric_limits<size_t>::max();
};

struct JsonFault {
  enum class Kind { Syntax, RepeatedKey, TooDeep, TooManyValues, TooManyKeys };

  Kind kind;
  std::vector<std::string> keys;  // For RepeatedKey: the keys that lead to it, and then the key itself.
  size_t bytes_read = 0;          // For Syntax: up to and including the byte at fault.
  std::string description;        // For Syntax: in the library's words, without the bytes that it quotes.
};

// The first fault in the text, if there is one. The caller words the message.
std::optional<JsonFault> find_json_fault(std::string_view text, const JsonLimits& limits);

}  // namespace baton
