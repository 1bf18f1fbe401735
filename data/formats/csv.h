#pragma once

#include <string>

#include "data/formats/chunks.h"

namespace baton {

// Passes on each row of a CSV or TSV file as a record of strings, whose fields the heading names.
void read_csv(const ChunkReader& reader, const std::string& name, ByteStream& text);

}  // namespace baton
