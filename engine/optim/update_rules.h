#pragma once

// The optimizers' arithmetic on one run of elements. Each operation rounds once, so an element's result does
// not depend on where in a vector, a thread's range or a shard it lies.

#include <string>
#include <vector>

#include <baton/optimizer_config.h>
#include "engine/optim/learning_rate.h"
#include "layers/kernels/kernels.h"
#include <baton/layer.h>

namespace baton {

// What one update does to every element.
struct Update {
  int64_t number = 1;  // From 1.
  Rates rates;
  double gradient_scale = 1;  // Undoes the loss scale and clips by norm.
  double clip_value = 0;
};

// Flat tensors of one length, all fp32 but `rounded`, which is undefined or receives the new weights.
struct Elements {
  at::Tensor weight;
  at::Tensor gradient;  // Overwritten.
  Tensors state;
  at::Tensor rounded;
  double weight_decay = 0;
};

// Updates the state and the weights. Lamb instead leaves its direction in `gradient`, for `finish_lamb`.
void apply_rule(const OptimizerConfig& config, const Update& update, const Elements& elements,
                const Kernels& kernels);

// The norms are those of the whole parameter.
void finish_lamb(const OptimizerConfig& config, const Update& update, const Elements& elements,
                 double weight_norm, double direction_norm);

}  // namespace baton
