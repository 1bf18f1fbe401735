#pragma once

#include <vector>

#include "engine/device/copies.h"
#include "engine/optim/update_rules.h"
#include "engine/optim/weights.h"

namespace baton {

// Updates the ranges that this rank owns, wherever their state lies. Where that is the host and the weights
// are on a device, one bucket is updated while later gradients come down and earlier weights go up.
class Optimizer {
 public:
  Optimizer(const OptimizerConfig& config, const Weights& weights, const DeviceMesh& mesh, const Hardware& hardware)
      : config_(config), weights_(weights), mesh_(mesh), hardware_(hardware), copies_(hardware.device) {}

  // Takes what `Gradients::finish` gave. All ranks of a stage call it together.
  void step(const Update& update, const Tensors& gradients) const;

 private:
  // The owned range of one trained bucket, during a step.
  struct Work {
    size_t index = 0;
    const Weights::FlatParameter* flat = nullptr;
    at::Tensor gradient;  // Beside the state, like `rounded`.
    at::Tensor rounded;   // Receives the new weights, unless they are the masters themselves.
    Copy copy;            // Of the gradient, and later of the weights, where the state is offloaded.
  };

  Work begin(size_t index, const at::Tensor& gradient) const;
  void end(Work& work) const;
  void finish_lamb(const Update& update, std::vector<Work>& buckets) const;
  const Kernels& kernels() const;
  template <typename Visit>
  void for_each_piece(const Work& work, const Visit& visit) const;

  const OptimizerConfig& config_;
  const Weights& weights_;
  const DeviceMesh& mesh_;
  const Hardware& hardware_;
  CopyStream copies_;
};

}  // namespace baton
