#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace baton {

using Json = nlohmann::json;

// Parses an object from a file that anyone may have written. Throws DamagedFile, starting with
// `origin`, on bad syntax, a repeated key, more than 32 levels of nesting or more than 4 million values.
Json parse_json_object(std::string_view text, const std::string& origin);

// The same for a whole file, of at most 256 MiB.
Json read_json_object(const std::filesystem::path& path);

// Indented, with a final newline.
std::string json_file_text(const Json& value);

// A value as it appears in a message: on one line, and cut short if it is long.
std::string quote(const Json& value);

// Whether a name that a file gives stays inside that file's folder.
bool is_plain_file_name(std::string_view name);

}  // namespace baton
