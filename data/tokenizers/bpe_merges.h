#pragma once

// Learns the merges of a byte-pair encoding from the counts of words.

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "data/tokenizers/bpe.h"

namespace baton {

// Each byte starts as its token in `byte_tokens`, which holds the ids 0 to 255, and the merges make the ids
// from 256 on. Returns `count` merges, or fewer if every word has become one token by then. `on_progress` is
// called often.
std::vector<Merge> learn_merges(TextMap<int64_t> words, const std::array<Token, 256>& byte_tokens,
                                int64_t count, const std::function<void()>& on_progress);

}  // namespace baton
