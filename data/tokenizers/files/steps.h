#pragma once

// Reads the normalizer, the pre-tokenizer and the decoder of a tokenizer.json.

#include "data/tokenizers/files/json.h"
#include "data/tokenizers/normalizer.h"
#include "data/tokenizers/pre_tokenizer.h"

namespace baton::tokenizer_files {

std::vector<NormalizerStep> read_normalizer(const json& root);
std::vector<SplitRule> read_rules(const json& root);

// Whether the vocabulary spells bytes, and not characters.
bool is_byte_level(const json& root);

// What the decoder makes of each token: as the first of a text, or as a later one.
std::vector<std::string> decode_each(const json& root, std::vector<std::string> tokens, bool as_first);

}  // namespace baton::tokenizer_files
