#pragma once

// Reads the text of a config, JSON or YAML, into a flat list of dotted keys, and writes such a list as JSON.

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baton {

inline constexpr size_t kLargestConfigBytes = size_t{4} << 20;
inline constexpr int kDeepestConfigNesting = 32;
inline constexpr size_t kMostConfigKeys = 2000;

// Dotted keys with their values as JSON, in the order written.
using Entries = std::vector<std::pair<std::string, std::string>>;

// Says whether an object at a dotted key is one value rather than a section.
using IsValue = std::function<bool(std::string_view key)>;

// The bytes of a file or pipe.
std::string read_config_file(const std::string& path);

// Returns UTF-8 with plain line feeds. The bytes are UTF-8, or UTF-16 with a byte-order mark.
std::string decode_config_text(std::string_view bytes, const std::string& origin);

// JSON with its comments and trailing commas overwritten by spaces, so that errors keep their line and
// column.
std::string blank_json_extras(std::string text);

// The InputErrors that the JSON and YAML readers share. `keys` is the path from the top to the repeated key.
[[noreturn]] void refuse_repeated_key(const std::string& origin, const std::vector<std::string>& keys);
[[noreturn]] void refuse_config_keys(const std::string& origin);

bool has_yaml_name(std::string_view origin);

// The end of `origin` chooses the syntax: ".json", or ".yml" and ".yaml". Text with any other name, such as a
// pipe, is YAML unless it is valid JSON.
Entries parse_document(std::string_view bytes, const std::string& origin, const IsValue& is_value);

// Reads `value` as JSON, or else as a string, and places it at the dotted `key`.
Entries parse_override(std::string_view key, std::string_view value, const IsValue& is_value);

// The reverse: indented JSON, with a final line feed.
std::string write_document(const Entries& entries);

// A JSON string. Bytes that are not UTF-8 throw an InputError that names `origin`.
std::string json_string(std::string_view text, std::string_view origin = "the config");

}  // namespace baton
