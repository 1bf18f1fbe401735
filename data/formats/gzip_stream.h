#pragma once

#include <memory>
#include <string>

#include "data/formats/byte_stream.h"

namespace baton {

// What any damaged or truncated container throws.
[[noreturn]] void refuse_damaged(std::string_view name, std::string_view cause);

inline bool is_gzip(std::string_view head) { return head.starts_with("\x1F\x8B"); }

// Inflates all the joined members of a gzip file. Unlike libarchive, it checks each one's CRC, and refuses
// what follows the last unless that is padding.
std::unique_ptr<ByteStream> gzip_stream(ByteStream& compressed, std::string name);

}  // namespace baton
