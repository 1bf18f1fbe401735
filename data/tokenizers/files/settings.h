#pragma once

// The special tokens, chat templates and end tokens of a tokenizer, and the files that state them.

#include "data/tokenizers/bpe_definition.h"
#include "data/tokenizers/files/source.h"

namespace baton::tokenizer_files {

// Gives each special token one spelling: a text under its own name, or in "additional_special_tokens".
void unify_special_tokens(json& config);

// Adds to `added`, the "added_tokens" of a tokenizer.json, those that only the unified `config` has.
void merge_added_tokens(const json& config, json& added);

// Leaves in `source` only what holds for this vocabulary, and what the vocabulary implies.
TokenizerSettings resolve_settings(Source& source, const TextMap<Token>& ids,
                                   const BpeDefinition& definition);

// Of a resolved source.
TokenizerFiles files_of(Source source);

}  // namespace baton::tokenizer_files
