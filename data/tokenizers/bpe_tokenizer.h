#pragma once

#include <memory>

#include "data/tokenizers/bpe_definition.h"
#include "data/tokenizers/tokenizer.h"

namespace baton {

std::shared_ptr<const Tokenizer> bpe_tokenizer(BpeDefinition definition, TokenizerSettings settings,
                                               TokenizerFiles files);

}  // namespace baton
