#include "checkpointing/gguf/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace baton::gguf {
namespace {

using Scaling = RotaryScaling::Type;

// How many turns the first frequency, of one radian for each position, makes in the original context.
double most_turns(const RotaryScaling& scaling) {
  return static_cast<double>(scaling.original_max_positions) / (2 * std::numbers::pi);
}

// The share of a pair's frequency that is left unscaled. Under Llama 3, it is linear in the number of turns.
double llama3_share(const ModelConfig& model, double pair) {
  const RotaryScaling& scaling = model.rotary_scaling;
  const double turns =
      most_turns(scaling) * std::pow(model.rotary_base, -2 * pair / static_cast<double>(model.rotary_dims()));
  return (turns - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor);
}

// Under YaRN, it is linear in the pair's number.
double yarn_share(const ModelConfig& model, double pair) {
  const RotaryScaling& scaling = model.rotary_scaling;
  const auto dims = static_cast<double>(model.rotary_dims());
  const auto pair_with = [&](double turns) {
    return dims * std::log(most_turns(scaling) / turns) / (2 * std::log(model.rotary_base));
  };
  const double fast = pair_with(scaling.beta_fast);
  const double slow = pair_with(scaling.beta_slow);
  const double first = std::max(scaling.truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(scaling.truncate ? std::ceil(slow) : slow, dims - 1);
  return 1 - (pair - first) / (last == first ? 0.001 : last - first);
}

}  // namespace

bool needs_rotary_factors(const RotaryScaling& scaling) {
  if (scaling.type != Scaling::Yarn)
    return scaling.type == Scaling::Llama3 || scaling.type == Scaling::LongRope;
  return scaling.beta_fast != 32 || scaling.beta_slow != 1 || !scaling.truncate || scaling.factor < 1;
}

std::map<std::string, std::vector<float>> rotary_factors(const ModelConfig& model) {
  const RotaryScaling& scaling = model.rotary_scaling;
  if (model.positions != Positions::Rotary || !needs_rotary_factors(scaling)) return {};
  if (scaling.type == Scaling::LongRope) {
    return {{"rope_factors_long.weight", {scaling.long_factor.begin(), scaling.long_factor.end()}},
            {"rope_factors_short.weight", {scaling.short_factor.begin(), scaling.short_factor.end()}}};
  }
  const auto share_of = scaling.type == Scaling::Yarn ? yarn_share : llama3_share;
  std::vector<float> factors(model.rotary_dims() / 2);
  for (size_t pair = 0; pair < factors.size(); ++pair) {
    const double share = std::clamp(share_of(model, static_cast<double>(pair)), 0.0, 1.0);
    factors[pair] = static_cast<float>(1 / (share + (1 - share) / scaling.factor));
  }
  return {{"rope_freqs.weight", factors}};
}

float rotary_magnitude(const RotaryScaling& scaling) {
  RotaryScaling usual = scaling;
  usual.attention_factor = 0;
  return static_cast<float>(scaling.magnitude() / (needs_rotary_factors(scaling) ? 1 : usual.magnitude()));
}

}  // namespace baton::gguf
