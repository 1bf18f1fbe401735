#pragma once

// Files of token ids that have no index. An llm.c shard starts with 256 int32s: a magic number that gives the
// type of its ids, a version, and their count. nanoGPT's file is bare uint16, with nothing to identify it.

#include <cstdint>
#include <optional>
#include <string_view>

#include "data/formats/token_array.h"

namespace baton {

bool is_llmc_shard(std::string_view head);

// Why a file of `size` bytes that begins with `head` cannot be nanoGPT's, as in "it is text". Nothing if it
// can.
std::optional<std::string_view> why_not_bare_ids(std::string_view head, int64_t size, std::string_view name);

// The ids in a whole file of either kind. Throws InputError, which begins with `name`, if a header does not
// fit.
TokenArray shard_tokens(std::string_view bytes, std::string_view name);

}  // namespace baton
