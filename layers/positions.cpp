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

double scaled(double frequency, const RotaryScaling& scaling) {
  if (scaling.type == RotaryScaling::Type::None) return frequency;
  if (scaling.type == RotaryScaling::Type::Linear) return frequency / scaling.factor;

  // Llama 3 keeps the frequencies that turn often within the original context, and slows those that do not.
  const double turns =
      static_cast<double>(scaling.original_max_positions) * frequency / (2 * std::numbers::pi);
  if (turns >= scaling.high_freq_factor) return frequency;
  if (turns <= scaling.low_freq_factor) return frequency / scaling.factor;
  const double kept =
      (turns - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor);
  return frequency * (kept + (1 - kept) / scaling.factor);
}

PositionTable::Rows tabulate(const std::vector<double>& frequencies, int64_t positions, at::Device device) {
  const at::Tensor cos = at::empty({positions, std::ssize(frequencies)}, at::kFloat);
  const at::Tensor sin = cos.new_empty(cos.sizes());
  auto* next_cos = cos.data_ptr<float>();
  auto* next_sin = sin.data_ptr<float>();
  for (int64_t position = 0; position < positions; ++position) {
    for (const double frequency : frequencies) {
      const double angle = static_cast<double>(position) * frequency;
      *next_cos++ = static_cast<float>(std::cos(angle));
      *next_sin++ = static_cast<float>(std::sin(angle));
    }
  }
  return {cos.to(device), sin.to(device)};
}

}  // namespace

PositionTable::PositionTable(const ModelConfig& model) {
  if (model.positions == Positions::Sinusoidal) {
    frequencies_ = geometric_frequencies(kSinusoidalBase, model.hidden_size);
  } else if (model.positions == Positions::Rotary) {
    frequencies_ = geometric_frequencies(model.rotary_base, model.rotary_dims());
    for (double& frequency : frequencies_) frequency = scaled(frequency, model.rotary_scaling);
  }
}

PositionTable::Rows PositionTable::rows(const TokenPositions& positions, at::Device device) const {
  const std::scoped_lock lock(mutex_);
  const int64_t known = table_.cos.defined() && table_.cos.device() == device ? table_.cos.size(0) : 0;
  const int64_t end = positions.first + positions.length;
  if (end > known) table_ = tabulate(frequencies_, std::max(end, 2 * known), device);
  return {positions.select(table_.cos), positions.select(table_.sin)};
}

}  // namespace baton::layers
