#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/tokenizers/added_tokens.h"
#include "data/tokenizers/bpe.h"
#include "data/tokenizers/pre_tokenizer.h"
#include "data/tokenizers/tokenizer.h"

namespace baton {

// All that a byte-level tokenizer.json, and the files beside it, say.
struct BpeDefinition {
  std::vector<AddedToken> added_tokens;
  bool nfc = false;
  std::vector<SplitRule> rules;
  BpeModel model;
  std::vector<std::string> token_bytes;  // By id, added tokens included.
  std::optional<Token> end_of_text;
  std::optional<Token> begin_of_text;
};

// Whether each byte is a token with its value for an id, and the text is neither changed nor split.
bool encodes_bytes(const BpeDefinition& definition);

std::shared_ptr<const Tokenizer> bpe_tokenizer(BpeDefinition definition, TokenizerSettings settings,
                                               TokenizerFiles files);

}  // namespace baton
