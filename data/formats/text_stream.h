#pragma once

#include <memory>
#include <string>

#include "data/formats/byte_stream.h"

namespace baton {

// The bytes of `source` as TextDecoder gives them: with no byte-order mark, with LF for CRLF, and in UTF-8 if
// they were marked as UTF-16.
std::unique_ptr<ByteStream> text_stream(ByteStream& source, std::string name);

}  // namespace baton
