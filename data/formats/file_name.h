#pragma once

// What a file's name says about it. The case of its letters does not matter.

#include <string>
#include <string_view>

namespace baton {

enum class NameHint { None, Text, Json, Jsonl, TfRecord, Tar, Documentation };

// Whether the name ends in ".gz", ".zst", ".zip" or the like.
bool named_as_packed(std::string_view path);

// Looks through any extensions of compression: "a.JSONL.gz" is Jsonl.
NameHint name_hint(std::string_view path);

// Whether some part of a relative path begins with a dot or is __MACOSX.
bool is_hidden(std::string_view path);

}  // namespace baton
