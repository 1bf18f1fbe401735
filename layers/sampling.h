#pragma once

#include <cstdint>
#include <span>

#include "base/error.h"

namespace baton {

// Applied in this order, each with the meaning that it has in transformers.
struct SamplingOptions {
  double temperature = 1;  // 0 is greedy.
  int64_t top_k = 0;       // Keeps the k likeliest tokens and any that tie with the last; 0 keeps all.
  double top_p = 1;        // Keeps the fewest likeliest tokens that together have this probability.
  uint64_t seed = 0;
};

class NonFiniteLogits : public Error {
 public:
  using Error::Error;
};

// The next token, a pure function of the arguments; `draw` numbers the tokens of one text. Throws InputError
// for an option out of range, and NonFiniteLogits.
int64_t sample_token(std::span<const float> logits, const SamplingOptions& options, int64_t draw);

}  // namespace baton
