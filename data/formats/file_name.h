#pragma once

// What a file's name says about it. The case of an extension does not matter.

#include <string>
#include <string_view>

namespace baton {

// Cache keys hold these numbers, so a new one goes last. A Table is Parquet or Arrow.
enum class NameHint { None, Text, Json, Jsonl, TfRecord, Tar, Documentation, Csv, Table };

// Whether the name ends in ".gz", ".zst", ".zip" or the like.
bool named_as_packed(std::string_view path);

// Looks through any extensions of compression: "a.JSONL.gz" is Jsonl.
NameHint name_hint(std::string_view path);

// Whether some part of a relative path begins with a dot or is __MACOSX.
bool is_hidden(std::string_view path);

bool has_wildcard(std::string_view text);

// Whether one part of a glob matches the name of a file or folder. "*.jsonl" also matches "A.JSONL".
bool matches_name(const std::string& pattern, const std::string& name);

// Whether a glob matches a relative path, or a folder above it. "**" is any number of folders.
bool matches_glob(std::string_view glob, std::string_view path);

}  // namespace baton
