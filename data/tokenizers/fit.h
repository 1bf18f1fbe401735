#pragma once

// Checks that a tokenizer can be the one that a model was trained with, and gives a placeholder where none is
// known.

#include <memory>
#include <optional>
#include <string>

#include "data/tokenizers/tokenizer.h"

namespace baton {

// For a model or for data of which only the ids are known. Encoding any text with it throws InputError.
std::shared_ptr<const Tokenizer> no_tokenizer(int64_t vocab_size);
inline constexpr std::string_view kNoTokenizer = "none";  // Its kind and its fingerprint.

// Whether `rows` ids are few enough to be those of `tokenizer`, with the padding that models add.
bool could_fill(const Tokenizer& tokenizer, int64_t rows);

// Why a model that has learnt the ids of `own` would misread those of `other`. Nothing if `other` only adds,
// lacks or renames special tokens.
std::optional<std::string> vocabulary_conflict(const Tokenizer& own, const Tokenizer& other);

}  // namespace baton
