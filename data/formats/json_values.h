#pragma once

// JSON whose records are not one to a line: an array of them, or objects that each span several lines.

#include <string>
#include <string_view>

#include "data/formats/chunks.h"

namespace baton {

// Whether a text that begins with `head` is of that kind, and not JSONL.
bool is_spread_json(std::string_view head);

// Passes on the records, and holds one at a time. A string in an array is a record's text.
void read_spread_json(const ChunkReader& reader, const std::string& name, ByteStream& text);

}  // namespace baton
