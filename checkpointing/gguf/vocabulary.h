#pragma once

// A tokenizer as the keys of a GGUF file: its tokens, how they merge, its special tokens and its chat
// templates.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpointing/gguf/header.h"

namespace baton::gguf {

struct ExportedTokenizer {
  std::string json;  // A tokenizer.json that Baton has loaded.
  std::optional<int32_t> begin_token;
  bool adds_begin_token = false;
  std::vector<int32_t> end_tokens;  // The eos_token is the first.
  std::string padding_token;
  std::map<std::string, std::string> chat_templates;  // By name; an unnamed one is "default".
};

// Gives a token for each of the model's `rows`. Throws InputError for a tokenizer whose rules llama.cpp does
// not have. Published tokenizers differ from it on a few kinds of text, for each of which this adds a notice.
Metadata vocabulary_metadata(const ExportedTokenizer& tokenizer, int64_t rows,
                             std::vector<std::string>& notices);

}  // namespace baton::gguf
