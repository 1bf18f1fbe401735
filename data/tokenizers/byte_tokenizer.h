#pragma once

#include <memory>

#include "data/tokenizers/tokenizer.h"

namespace baton {

// The byte tokenizer as a model's folder has it, perhaps with a chat template or end tokens.
std::shared_ptr<const Tokenizer> byte_tokenizer(TokenizerSettings settings, TokenizerFiles files);

}  // namespace baton
