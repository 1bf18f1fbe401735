#pragma once

// The tokenizers that are learnt from a text: "words", and "bpe:N".

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "data/tokenizers/tokenizer.h"

namespace baton {

class TokenizerTrainer {
 public:
  virtual ~TokenizerTrainer() = default;

  // Takes a document, or a part of one that ends at a `safe_cut`.
  virtual void add(std::string_view text) = 0;

  // As `Tokenizer::safe_cut`. The result does not depend on where the documents are cut.
  virtual size_t safe_cut(std::string_view text) const = 0;

  // Call it once. It calls `on_progress` often. Throws InputError if the text was too small.
  virtual std::shared_ptr<const Tokenizer> finish(const std::function<void()>& on_progress) = 0;
};

// Whether this value of `data.tokenizer` asks for a tokenizer to be learnt. The functions below take such a
// name, and throw InputError if its N is not a size that a BPE can have.
bool is_learnt(std::string_view name);

// The N of "bpe:N", or nothing for any other name.
std::optional<int64_t> learnt_bpe_size(std::string_view name);

std::unique_ptr<TokenizerTrainer> tokenizer_trainer(std::string_view name);

// Whether `tokenizer` is of the kind and size that `name` asks for, apart from tokens that were added later.
bool matches_learnt(const Tokenizer& tokenizer, std::string_view name);

// A learnt tokenizer has no settings, so the text of its tokenizer.json is all that this needs.
std::shared_ptr<const Tokenizer> parse_learnt_tokenizer(std::string tokenizer_json);

}  // namespace baton
