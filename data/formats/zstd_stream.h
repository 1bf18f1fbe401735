#pragma once

#include <memory>
#include <string>

#include "data/formats/byte_stream.h"

namespace baton {

// Whether `head` begins with a zstd frame, or with a skippable frame.
bool is_zstd(std::string_view head);

// Decompresses all the frames of a zstd file. Unlike libarchive, it takes the windows of up to 2 GiB that
// `zstd --long=31` writes.
std::unique_ptr<ByteStream> zstd_stream(ByteStream& compressed, std::string name);

}  // namespace baton
