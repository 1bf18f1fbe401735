#pragma once

// SentencePiece-style BPE, which marks spaces with U+2581 and falls back on tokens for single bytes.
//
// llama.cpp has no list of merges for this kind. Of all neighbours that together spell a token, it joins
// those whose token has the highest score. But until a merge crosses the ends of a token's text, that text is
// merged as it would be alone, so it can only ever be one particular pair. Giving the token that pair's rank,
// negated, as its score therefore makes the same merges in the same order.

#include <string>
#include <vector>

#include "checkpointing/gguf/bpe_file.h"
#include "checkpointing/gguf/header.h"

namespace baton::gguf {

// The keys that are particular to this kind, for the first `rows` ids. Also gives `file`'s tokens the types
// and spellings that llama.cpp needs. Throws InputError unless llama.cpp has the tokenizer's rules.
Metadata sentencepiece_metadata(BpeFile& file, int64_t rows, std::vector<std::string>& notices);

}  // namespace baton::gguf
