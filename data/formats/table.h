#pragma once

// Parquet and Arrow IPC files, which the module in arrow/ reads.

#include <optional>
#include <string_view>

#include "data/formats/arrow/table_module.h"
#include "data/formats/chunks.h"
#include "data/formats/unpack.h"

namespace baton {

// The format of a file that begins with `head`, if it is one of these.
std::optional<TableFormat> table_format(std::string_view head);

// Passes on each row as a record. A table that is compressed or in an archive is first copied to a temporary
// file, since its footer must be read first.
void read_table(const ChunkReader& reader, const Member& member, TableFormat format);

}  // namespace baton
