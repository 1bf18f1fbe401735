#pragma once

// Learns a byte-level BPE in GPT-2's form. It splits text by GPT-2's pattern, and its ids are the 256 bytes
// in GPT-2's order, a token for each merge, and then the end-of-text token.

#include <cstdint>
#include <memory>
#include <string_view>

#include "data/tokenizers/trainer.h"

namespace baton {

inline constexpr std::string_view kEndOfText = "<|endoftext|>";
inline constexpr int64_t kMinBpeSize = 257;
inline constexpr int64_t kMaxBpeSize = 1 << 20;

// `size` is the number of ids. `word_bytes` bounds the memory: beyond that many bytes of distinct words, the
// rare ones are sampled.
std::unique_ptr<TokenizerTrainer> bpe_trainer(int64_t size, size_t word_bytes = size_t{32} << 20);

}  // namespace baton
