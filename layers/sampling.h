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

// Samples the next token. The result is a pure function of the arguments, and `draw` is the index of the
// token among those generated for one text. Throws InputError if an option is out of range, and
// NonFiniteLogits if a logit is not finite.
int64_t sample_token(std::span<const float> logits, const SamplingOptions& options, int64_t draw);

}  // namespace baton
