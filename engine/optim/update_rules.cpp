#include "engine/optim/update_rules.h"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <cmath>

namespace baton {
namespace {

using at::Tensor;

// average = keep x average + (1 - keep) x sample
const Tensor& blend(const Tensor& average, double keep, const Tensor& sample) {
  return average.mul_(keep).add_(sample * (1 - keep));
}

double bias_correction(const OptimizerConfig& config, double beta, int64_t updates) {
  return config.bias_correction ? 1 - std::pow(beta, static_cast<double>(updates)) : 1;
}

void descend(const Elements& e, const Tensor& direction, double lr) {
  e.weight.sub_(direction * lr);
  if (e.rounded.defined()) e.rounded.copy_(e.weight);
}

// The gradient of the loss plus an L2 penalty.
const Tensor& penalized(const Elements& e) {
  return e.weight_decay == 0 ? e.gradient : e.gradient.add_(e.weight * e.weight_decay);
}

void sgd(const OptimizerConfig& c, const Update& u, const Elements& e) {
  const Tensor& g = penalized(e);
  if (c.momentum == 0) return descend(e, g, u.rates.lr);
  const Tensor& velocity = e.state[0].mul_(c.momentum).add_(u.number == 1 ? g : g * (1 - c.dampening));
  descend(e, c.nesterov ? g + velocity * c.momentum : velocity, u.rates.lr);
}

void rmsprop(const OptimizerConfig& c, const Update& u, const Elements& e) {
  const Tensor& g = penalized(e);
  Tensor variance = blend(e.state[0], c.alpha, g * g);
  if (c.centered) {
    const Tensor& mean = blend(e.state.back(), c.alpha, g);
    variance = variance - mean * mean;
  }
  const Tensor direction = g / (variance.sqrt() + c.eps);
  descend(e, c.momentum == 0 ? direction : e.state[1].mul_(c.momentum).add_(direction), u.rates.lr);
}

void adagrad(const OptimizerConfig& c, const Update& u, const Elements& e) {
  const Tensor& g = penalized(e);
  const double lr = u.rates.lr / (1 + static_cast<double>(u.number - 1) * c.lr_decay);
  descend(e, g / (e.state[0].add_(g * g).sqrt() + c.eps), lr);
}

// Chen et al., 2023.
void lion(const OptimizerConfig& /*config*/, const Update& u, const Elements& e) {
  const Tensor sign = (e.state[0] * u.rates.beta1 + e.gradient * (1 - u.rates.beta1)).sign();
  blend(e.state[0], u.rates.beta2, e.gradient);
  descend(e, sign + e.weight * e.weight_decay, u.rates.lr);
}

// You et al., 2020, as DeepSpeed's FusedLamb has it: the averages are used as they are, and `finish_lamb`
// corrects the step size for their bias.
void lamb_direction(const OptimizerConfig& c, const Update& u, const Elements& e) {
  const Tensor& g = e.gradient;
  const Tensor m = blend(e.state[0], u.rates.beta1, g);
  const Tensor v = blend(e.state[1], u.rates.beta2, g * g);
  g.copy_(m / (v.sqrt() + c.eps) + e.weight * e.weight_decay);
}

void adam(const OptimizerConfig& c, const Update& u, const Elements& e, const Kernels& kernels) {
  const bool decoupled = c.type == OptimizerType::AdamW || c.adam_w_mode;
  const AdamStep step{
      .gradient_scale = static_cast<float>(u.gradient_scale),
      .clip_value = static_cast<float>(u.clip_value),
      .l2 = static_cast<float>(decoupled ? 0 : e.weight_decay),
      .decay = static_cast<float>(decoupled ? 1 - u.rates.lr * e.weight_decay : 1),
      .beta1 = u.rates.beta1,
      .beta2 = u.rates.beta2,
      .step_size = static_cast<float>(u.rates.lr / bias_correction(c, u.rates.beta1, u.number)),
      .inverse_sqrt_correction =
          static_cast<float>(1 / std::sqrt(bias_correction(c, u.rates.beta2, u.number))),
      .eps = static_cast<float>(c.eps),
  };
  kernels.adam(step, e.weight, e.gradient, e.state[0], e.state[1], e.rounded);
}

// Keeps the temporaries small, and in cache. On a GPU a tile has to outlast the launching of its kernels.
template <typename Rule>
void by_tiles(const Elements& all, const Rule& rule) {
  const int64_t size = all.weight.is_cpu() ? 1 << 16 : 1 << 22;
  for (int64_t begin = 0; begin < all.weight.numel(); begin += size) {
    const auto tile = [&](const Tensor& t) { return t.defined() ? t.slice(0, begin, begin + size) : t; };
    Elements part{tile(all.weight), tile(all.gradient), {}, tile(all.rounded), all.weight_decay};
    for (const Tensor& slot : all.state) part.state.push_back(tile(slot));
    rule(part);
  }
}

}  // namespace

void apply_rule(const OptimizerConfig& config, const Update& update, const Elements& elements,
                const Kernels& kernels) {
  const auto run = [&](const auto& rule) {
    by_tiles(elements, [&](const Elements& tile) {
      tile.gradient.mul_(update.gradient_scale);
      if (update.clip_value > 0) tile.gradient.clamp_(-update.clip_value, update.clip_value);
      rule(config, update, tile);
    });
  };
  switch (config.type) {
    case OptimizerType::Adam:
    case OptimizerType::AdamW:
      return adam(config, update, elements, kernels);
    case OptimizerType::Sgd:
      return run(sgd);
    case OptimizerType::RmsProp:
      return run(rmsprop);
    case OptimizerType::Adagrad:
      return run(adagrad);
    case OptimizerType::Lion:
      return run(lion);
    case OptimizerType::Lamb:
      return run(lamb_direction);
  }
}

void finish_lamb(const OptimizerConfig& config, const Update& update, const Elements& elements,
                 double weight_norm, double direction_norm) {
  const bool defined = weight_norm > 0 && direction_norm > 0;
  const double trust =
      defined ? std::clamp(weight_norm / direction_norm, config.min_coeff, config.max_coeff) : 1;
  const Rates& rates = update.rates;
  const double step_size = rates.lr * std::sqrt(bias_correction(config, rates.beta2, update.number)) /
                           bias_correction(config, rates.beta1, update.number);
  by_tiles(elements, [&](const Elements& tile) { descend(tile, tile.gradient, step_size * trust); });
}

}  // namespace baton
