#pragma once

// Reads the vocabulary, the merges and the added tokens of a tokenizer.json.

#include "data/tokenizers/bpe_definition.h"
#include "data/tokenizers/files/json.h"

namespace baton::tokenizer_files {

// The spellings in a model's vocabulary, by id; empty for an id that is not used.
std::vector<std::string> read_vocabulary(const json& vocab);

// Fills all of `definition` but its end-of-text token, and returns the id of each spelling.
TextMap<Token> read_definition(const json& root, BpeDefinition& definition);

}  // namespace baton::tokenizer_files
