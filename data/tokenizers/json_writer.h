#pragma once

// The files that describe Baton's own tokenizers to Hugging Face.

#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizers/tokenizer.h"

namespace baton {

// Makes transformers use tokenizer.json as it is, and not rebuild it after the model's type. Without
// `model_input_names`, version 4 also returns token type ids, which GPT-2 would add to its embeddings.
inline constexpr std::string_view kPlainTokenizerConfig = R"({
  "add_prefix_space": false,
  "clean_up_tokenization_spaces": false,
  "model_input_names": [
    "input_ids",
    "attention_mask"
  ],
  "tokenizer_class": "PreTrainedTokenizerFast"
}
)";

// The files of a tokenizer with no settings.
inline TokenizerFiles plain_files(std::string tokenizer_json) {
  return {{kTokenizerFile, std::move(tokenizer_json)},
          {kTokenizerConfigFile, std::string(kPlainTokenizerConfig)}};
}

// Members of a tokenizer.json, each as JSON text.
struct TokenizerJsonParts {
  std::string_view added_tokens = "[]";
  std::string_view normalizer = "null";
  std::string_view pre_tokenizer = "null";
  std::string_view decoder = "null";
  std::string_view model_members;  // All but "vocab", without braces.
};

// `vocabulary` is by id, in UTF-8.
std::string write_tokenizer_json(const TokenizerJsonParts& parts, const std::vector<std::string>& vocabulary);

}  // namespace baton
