#pragma once

// Files that already hold token ids. They are mapped and read in place, never copied into the cache.

#include <cstdint>
#include <optional>

#include "data/sources/source_file.h"
#include "data/token_stream.h"

namespace baton {

// Maps a file whose `bin` is set. Up to a million tokens, spread over the file, are checked and digested
// here. In a file with no index, `end_of_text` tells where documents end.
TokenStreamPtr map_tokens(const SourceFile& file, int64_t vocab_size, std::optional<int64_t> end_of_text);

}  // namespace baton
