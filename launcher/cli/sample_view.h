#pragma once

// A sample as `baton prepare --show` prints it.

#include <cstdint>
#include <string>

#include "data/samples/dataset.h"
#include "data/tokenizers/tokenizer.h"

namespace baton {

// Each document under a heading, with the tokens that count in the loss between ⟦ and ⟧.
std::string sample_text(const TokenSample& sample, int64_t number, const Tokenizer& tokenizer);

// One line, with "ids" and "counted".
std::string sample_json(const TokenSample& sample);

}  // namespace baton
