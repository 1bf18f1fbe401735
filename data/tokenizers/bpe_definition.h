#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/tokenizers/added_tokens.h"
#include "data/tokenizers/bpe.h"
#include "data/tokenizers/normalizer.h"
#include "data/tokenizers/pre_tokenizer.h"

namespace baton {

// All that the tokenizer.json of a BPE model, and the files beside it, say.
struct BpeDefinition {
  std::vector<AddedToken> added_tokens;
  std::vector<NormalizerStep> normalizer;
  std::vector<SplitRule> rules;
  BpeModel model;
  std::vector<std::string> token_bytes;  // By id, added tokens included.
  // For a model of characters, what each token decodes to within a text, and as the first of one.
  std::vector<std::string> token_texts;
  std::vector<std::string> first_token_texts;
  std::optional<Token> end_of_text;
  std::optional<Token> begin_of_text;
};

// Whether each byte is a token with its value for an id, and the text is neither changed nor split.
bool encodes_bytes(const BpeDefinition& definition);

// Whether the text after an added token gets a prefix.
bool prepends_after_tokens(const BpeDefinition& definition);

// Checkpoints hold this, so it must stay the same for every tokenizer that a release could read.
std::string fingerprint_of(const BpeDefinition& definition);

}  // namespace baton
