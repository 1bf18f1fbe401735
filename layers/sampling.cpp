// Samples the next token from logits [vocabulary]. A token's weight is exp((logit - the largest logit) /
// temperature). Top-k keeps the k likeliest tokens, and top-p (nucleus sampling; Holtzman et al., 2020) then
// keeps the fewest of those that hold the fraction p of their weight. One uniform number picks a token from
// the cumulative weights of those that remain.

#include "layers/sampling.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "layers/kernels/philox.h"
#include "layers/random.h"

namespace baton {
namespace {

void check(std::span<const float> logits, const SamplingOptions& options) {
  if (!std::isfinite(options.temperature) || options.temperature < 0) {
    throw InputError("temperature is {}. Use a positive number, or 0 for the likeliest token.",
                     options.temperature);
  }
  if (options.top_k < 0) throw InputError("top-k is {}. Use a count of tokens, or 0 for all.", options.top_k);
  if (!(options.top_p >= 0 && options.top_p <= 1)) {
    throw InputError("top-p is {}. Use a probability from 0 to 1.", options.top_p);
  }
  if (logits.empty()) throw NonFiniteLogits("there are no logits to sample from.");
  const auto bad = std::ranges::find_if(logits, [](float logit) { return !std::isfinite(logit); });
  if (bad != logits.end()) {
    throw NonFiniteLogits(
        "the model's logit for token {} is {}, so its weights have diverged or overflow this precision. "
        "Use an earlier checkpoint, or fp32.",
        bad - logits.begin(), *bad);
  }
}

// The tokens that top-k leaves, in order of id.
std::vector<int64_t> likeliest(std::span<const float> logits, int64_t count) {
  std::vector<int64_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  if (count == 0 || count >= std::ssize(logits)) return tokens;
  std::vector<float> ranked(logits.begin(), logits.end());
  std::ranges::nth_element(ranked, ranked.begin() + count - 1, std::greater());
  std::erase_if(tokens, [&](int64_t token) { return logits[token] < ranked[count - 1]; });
  return tokens;
}

// A uniform number in [0, 1), from 53 random bits.
double uniform(uint64_t seed, int64_t draw) {
  const auto words = philox(CounterRng(seed).stream("sampling"), draw, 0);
  return static_cast<double>((uint64_t{words[0]} << 32 | words[1]) >> 11) * 0x1p-53;
}

}  // namespace

int64_t sample_token(std::span<const float> logits, const SamplingOptions& options, int64_t draw) {
  check(logits, options);
  const auto best = std::ranges::max_element(logits);
  if (options.temperature == 0) return best - logits.begin();

  std::vector<int64_t> tokens = likeliest(logits, options.top_k);
  if (options.top_p < 1) {
    std::ranges::stable_sort(tokens, std::greater(), [&](int64_t token) { return logits[token]; });
  }
  std::vector<double> cumulative;
  cumulative.reserve(tokens.size());
  double mass = 0;
  for (const int64_t token : tokens) {
    mass += std::exp((double{logits[token]} - *best) / options.temperature);
    cumulative.push_back(mass);
  }

  const auto last = std::ranges::lower_bound(cumulative, options.top_p * mass);
  const auto chosen = std::upper_bound(cumulative.begin(), last, uniform(options.seed, draw) * *last);
  return tokens[chosen - cumulative.begin()];
}

}  // namespace baton
