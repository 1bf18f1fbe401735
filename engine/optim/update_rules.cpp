#include "engine/optim/update_rules.h"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <cmath>

namespace baton {
namespace {

using at::Tensor;

// An exponential moving average: average = keep x average + (1 - keep) x sample
const Tensor& moving_average(const Tensor& average, double keep, const Tensor& sample) {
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
const Tensor& penalized(const OptimizerConfig& c, const Elements& e) {
  return c.weight_decay == 0 ? e.gradient : e.gradient.add_(e.weight * c.weight_decay);
}

// SGD with momentum, RMSprop and Adagrad follow torch.optim.
void sgd(const OptimizerConfig& c, const Update& u, const Elements& e) {
  const Tensor& g = penalized(c, e);
  if (c.momentum == 0) return descend(e, g, u.rates.lr);
  const Tensor& velocity = e.state[0].mul_(c.momentum).add_(u.number == 1 ? g : g * (1 - c.dampening));
  descend(e, c.nesterov ? g + velocity * c.momentum : velocity, u.rates.lr);
}

void rmsprop(const OptimizerConfig& c, const Update& u, const Elements& e) {
  const Tensor& g = penalized(c, e);
  Tensor variance = moving_average(e.state[0], c.alpha, g * g);
  if (c.centered) {
    const Tensor& mean = moving_average(e.state.back(), c.alpha, g);
    variance = variance - mean * mean;
  }
  const Tensor direction = g / (variance.sqrt() + c.eps);
  descend(e, c.momentum == 0 ? direction : e.state[1].mul_(c.momentum).add_(direction), u.rates.lr);
}

void adagrad(const OptimizerConfig& c, const Update& u, const Elements& e) {
  const Tensor& g = penalized(c, e);
  const double lr = u.rates.lr / (1 + static_cast<double>(u.number - 1) * c.lr_decay);
  descend(e, g / (e.state[0].add_(g * g).sqrt() + c.eps), lr);
}

// Lion (Chen et al., 2023) steps by the sign of an interpolation between its momentum and the gradient.
void lion(const OptimizerConfig& c, const Update& u, const Elements& e) {
  const Tensor sign = (e.state[0] * u.rates.beta1 + e.gradient * (1 - u.rates.beta1)).sign();
  moving_average(e.state[0], u.rates.beta2, e.gradient);
  descend(e, sign + e.weight * c.weight_decay, u.rates.lr);
}

// LAMB (You et al., 2020), as DeepSpeed's FusedLamb has it: the averages are used as they are, and
// `lamb_finish` corrects the step size for their bias.
void lamb_direction(const OptimizerConfig& c, const Update& u, const Elements& e) {
  const Tensor& g = e.gradient;
  const Tensor m = moving_average(e.state[0], u.rates.beta1, g);
  const Tensor v = moving_average(e.state[1], u.rates.beta2, g * g);
  g.copy_(m / (v.sqrt() + c.eps) + e.weight * c.weight_decay);
}

// Muon (Jordan et al., 2024), with the momentum of torch.optim.Muon. orthogonalizer.h does the rest.
void muon_direction(const OptimizerConfig& c, const Update&, const Elements& e) {
  const Tensor& g = e.gradient.mul_(1 - c.momentum);
  const Tensor& average = e.state[0].mul_(c.momentum).add_(g);
  if (c.nesterov) {
    g.add_(average * c.momentum);
  } else {
    g.copy_(average);
  }
}

// Adam (Kingma and Ba, 2015) adds the weight decay to the gradient, and AdamW (Loshchilov and Hutter, 2019)
// applies it to the weights. One fused kernel does both.
void adam(const OptimizerConfig& c, const Update& u, const Elements& e, const Kernels& kernels) {
  const bool decoupled = c.type == OptimizerType::AdamW || c.adam_w_mode;
  const AdamStep step{
      .gradient_scale = static_cast<float>(u.gradient_scale),
      .clip_value = static_cast<float>(u.clip_value),
      .l2 = static_cast<float>(decoupled ? 0 : c.weight_decay),
      .decay = static_cast<float>(decoupled ? 1 - u.rates.lr * c.weight_decay : 1),
      .beta1 = u.rates.beta1,
      .beta2 = u.rates.beta2,
      .step_size = static_cast<float>(u.rates.lr / bias_correction(c, u.rates.beta1, u.number)),
      .inverse_sqrt_correction =
          static_cast<float>(1 / std::sqrt(bias_correction(c, u.rates.beta2, u.number))),
      .eps = static_cast<float>(c.eps),
  };
  kernels.adam(step, e.weight, e.gradient, e.state[0], e.state[1], e.rounded);
}

// Tiles keep the temporaries in the cache. On a GPU they are larger, so that launching the kernels does not
// dominate.
template <typename Rule>
void by_tiles(const Elements& all, const Rule& rule) {
  const int64_t size = all.weight.is_cpu() ? 1 << 16 : 1 << 22;
  for (int64_t begin = 0; begin < all.weight.numel(); begin += size) {
    const auto tile = [&](const Tensor& t) { return t.defined() ? t.slice(0, begin, begin + size) : t; };
    Elements part{tile(all.weight), tile(all.gradient), {}, tile(all.rounded)};
    for (const Tensor& state : all.state) part.state.push_back(tile(state));
    rule(part);
  }
}

// Scales and clips the gradient, and then applies a rule that is written in ATen.
UpdateRule unfused(void (*rule)(const OptimizerConfig&, const Update&, const Elements&)) {
  return {
      [rule](const OptimizerConfig& config, const Update& update, const Elements& elements, const Kernels&) {
        by_tiles(elements, [&](const Elements& tile) {
          tile.gradient.mul_(update.gradient_scale);
          if (update.clip_value > 0) tile.gradient.clamp_(-update.clip_value, update.clip_value);
          rule(config, update, tile);
        });
      }};
}

// The trust ratio makes the length of the step proportional to the norm of the whole parameter.
void lamb_finish(const OptimizerConfig& c, const Update& u, const Elements& e, const WholeNorms& norms) {
  const bool defined = norms.weight > 0 && norms.direction > 0;
  const double trust = defined ? std::clamp(norms.weight / norms.direction, c.min_coeff, c.max_coeff) : 1;
  const double step_size = u.rates.lr * std::sqrt(bias_correction(c, u.rates.beta2, u.number)) /
                           bias_correction(c, u.rates.beta1, u.number);
  by_tiles(e, [&](const Elements& tile) { descend(tile, tile.gradient, step_size * trust); });
}

void muon_finish(const OptimizerConfig& c, const Update& u, const Elements& e, const WholeNorms&) {
  by_tiles(e, [&](const Elements& tile) {
    if (c.weight_decay != 0) tile.weight.mul_(1 - u.rates.lr * c.weight_decay);
    descend(tile, tile.gradient, u.rates.lr);
  });
}

}  // namespace

UpdateRule rule_of(OptimizerType type) {
  switch (type) {
    case OptimizerType::Sgd:
      return unfused(sgd);
    case OptimizerType::RmsProp:
      return unfused(rmsprop);
    case OptimizerType::Adagrad:
      return unfused(adagrad);
    case OptimizerType::Lion:
      return unfused(lion);
    case OptimizerType::Lamb:
      return {.step = unfused(lamb_direction).step, .finish = lamb_finish, .needs_norms = true};
    case OptimizerType::Muon:
      return {.step = unfused(muon_direction).step, .finish = muon_finish};
    case OptimizerType::Adam:
    case OptimizerType::AdamW:
      break;
  }
  return {adam};
}

}  // namespace baton
