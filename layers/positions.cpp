#include "layers/positions.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace baton::layers {
namespace {

constexpr double kSinusoidalBase = 10000;

// base^(-2j / width) for each pair j of `width` channels.
std::vector<double> geometric_frequencies(double base, int64_t width) {
  std::vector<double> frequencies;
  for (int64_t channel = 0; channel < width; channel += 2) {
    frequencies.push_back(std::pow(base, -static_cast<double>(channel) / static_cast<double>(width)));
  }
  return frequencies;
}

// Llama 3 keeps the frequencies that turn often within the original context, and slows those that do not.
double llama3_frequency(double frequency, const RotaryScaling& scaling) {
  const double turns =
      static_cast<double>(scaling.original_max_positions) * frequency / (2 * std::numbers::pi);
  if (turns >= scaling.high_freq_factor) return frequency;
  if (turns <= scaling.low_freq_factor) return frequency / scaling.factor;
  const double kept =
      (turns - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor);
  return frequency * (kept + (1 - kept) / scaling.factor);
}

// YaRN (Peng et al., 2023) does the same, with a ramp that is linear in the number of the pair of channels.
double yarn_frequency(double frequency, size_t pair, double base, int64_t width,
                      const RotaryScaling& scaling) {
  const auto pair_with = [&](double turns) {
    const double slowest = 2 * std::numbers::pi * turns / static_cast<double>(scaling.original_max_positions);
    return -static_cast<double>(width) * std::log(slowest) / (2 * std::log(base));
  };
  double first = pair_with(scaling.beta_fast);
  double last = pair_with(scaling.beta_slow);
  first = std::max(scaling.truncate ? std::floor(first) : first, 0.0);
  last = std::min(scaling.truncate ? std::ceil(last) : last, static_cast<double>(width - 1));
  const double slowed =
      std::clamp((static_cast<double>(pair) - first) / (last == first ? 0.001 : last - first), 0.0, 1.0);
  return frequency * (1 - slowed + slowed / scaling.factor);
}

// LongRoPE (Ding et al., 2024) divides each frequency by its own entry of `factors`.
std::vector<double> rotary_frequencies(double base, int64_t width, const RotaryScaling& scaling,
                                       const std::vector<double>& factors) {
  using enum RotaryScaling::Type;
  std::vector<double> frequencies = geometric_frequencies(base, width);
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    double& frequency = frequencies[pair];
    if (scaling.type == Linear) frequency /= scaling.factor;
    if (scaling.type == Llama3) frequency = llama3_frequency(frequency, scaling);
    if (scaling.type == Yarn) frequency = yarn_frequency(frequency, pair, base, width, scaling);
    if (scaling.type == LongRope) frequency /= factors.at(pair);
  }
  return frequencies;
}

PositionTable::Rows tabulate(const std::vector<double>& frequencies, double magnitude, int64_t positions,
                             at::Device device) {
  const at::Tensor cos = at::empty({positions, std::ssize(frequencies)}, at::kFloat);
  const at::Tensor sin = cos.new_empty(cos.sizes());
  auto* next_cos = cos.data_ptr<float>();
  auto* next_sin = sin.data_ptr<float>();
  for (int64_t position = 0; position < positions; ++position) {
    for (const double frequency : frequencies) {
      const double angle = static_cast<double>(position) * frequency;
      *next_cos++ = static_cast<float>(magnitude * std::cos(angle));
      *next_sin++ = static_cast<float>(magnitude * std::sin(angle));
    }
  }
  return {cos.to(device), sin.to(device)};
}

}  // namespace

int64_t TokenPositions::end() const {
  if (!ids.defined()) return first + length;
  return longest_document > 0 ? longest_document : ids.max().item<int64_t>() + 1;
}

PositionTable::PositionTable(const ModelConfig& model, double base, RotaryScaling scaling) {
  if (model.positions == Positions::Sinusoidal)
    usual_.frequencies = geometric_frequencies(kSinusoidalBase, model.hidden_size);
  if (model.positions != Positions::Rotary) return;
  scaling_ = std::move(scaling);
  usual_.frequencies = rotary_frequencies(base, model.rotary_dims(), scaling_, scaling_.short_factor);
  long_.frequencies = rotary_frequencies(base, model.rotary_dims(), scaling_, scaling_.long_factor);
}

// As in transformers, the longest text of a micro-batch chooses LongRoPE's factors for all of it.
PositionTable::Rows PositionTable::rows(const TokenPositions& positions, at::Device device) const {
  const int64_t end = positions.first + positions.length;
  const bool is_long = scaling_.uses_long_factor(end) && scaling_.uses_long_factor(positions.end());
  const Table& table = is_long ? long_ : usual_;
  const std::scoped_lock lock(mutex_);
  Rows& all = table.rows;
  const int64_t known = all.cos.defined() && all.cos.device() == device ? all.cos.size(0) : 0;
  if (end > known) all = tabulate(table.frequencies, scaling_.magnitude(), std::max(end, 2 * known), device);
  return {positions.select(all.cos), positions.select(all.sin)};
}

}  // namespace baton::layers
