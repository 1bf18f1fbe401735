#pragma once

// The optimizers' arithmetic. A ZeRO shard may hold only part of a parameter, so a rule works on runs of
// elements. Every operation rounds once, and so an element's result does not depend on where it lies in a
// vector, a thread's range or a shard.

#include <baton/layer.h>
#include <baton/optimizer_config.h>

#include <functional>

#include "engine/optim/learning_rate.h"
#include "layers/kernels/kernels.h"

namespace baton {

// What one update does to every element of a parameter.
struct Update {
  int64_t number = 1;  // From 1.
  Rates rates;
  double gradient_scale = 1;  // Undoes the loss scale, and clips by norm.
  double clip_value = 0;
};

// A run of one parameter's elements: flat tensors of one length, which are fp32 apart from `rounded`.
struct Elements {
  at::Tensor weight;
  at::Tensor gradient;  // The rule may overwrite it.
  Tensors state;        // In the order of `OptimizerConfig::state_names`.
  at::Tensor rounded;   // Where it is defined, it receives the new weights.
};

// The Euclidean norms of a whole parameter, and of the direction that a rule has found for it.
struct WholeNorms {
  double weight = 0;
  double direction = 0;
};

// Most rules are only a `step`, which updates the state and the weights. A rule that must see a whole
// parameter has a `finish` too. Its `step` leaves a direction in `gradient`, and its `finish` moves the
// weights. In between, the optimizer orthogonalizes Muon's directions, and finds the norms if they are
// needed.
struct UpdateRule {
  std::function<void(const OptimizerConfig&, const Update&, const Elements&, const Kernels&)> step;
  std::function<void(const OptimizerConfig&, const Update&, const Elements&, const WholeNorms&)> finish;
  bool needs_norms = false;
};

UpdateRule rule_of(OptimizerType type);

}  // namespace baton
