#pragma once

#include <vector>

#include "engine/device/copies.h"
#include "engine/optim/orthogonalizer.h"
#include "engine/optim/update_rules.h"
#include "engine/optim/weights.h"

namespace baton {

// Applies each parameter's own update rule to the part of it that this rank owns.
//
// With ZeRO-Offload (Ren et al., 2021), the masters and the state are in the host's memory. The CPU then
// updates one bucket while the gradients of later ones come down from the GPU, and the weights of earlier
// ones go up.
class Optimizer {
 public:
  Optimizer(const Weights& weights, const DeviceMesh& mesh, const Hardware& hardware)
      : weights_(weights),
        mesh_(mesh),
        hardware_(hardware),
        orthogonalize_(weights, mesh, hardware),
        copies_(hardware.device) {}

  // Takes the gradients that `GradientReducer::finish` gave. All ranks of a stage call it together.
  void step(const Update& update, const Tensors& gradients) const;

 private:
  // The owned range of one trained bucket, during a step.
  struct Work {
    size_t index = 0;
    const FlatParameter* flat = nullptr;
    at::Tensor gradient;  // On the same device as the state, like `rounded`.
    at::Tensor rounded;   // Receives the new weights, unless they are the masters themselves.
    Copy copy;  // Where the state is offloaded, the copy of the gradient and later that of the weights.
  };

  Work begin(size_t index, const at::Tensor& gradient) const;
  void end(Work& work) const;
  std::vector<std::vector<WholeNorms>> whole_norms(const Tensors& directions) const;
  void finish_rules(const Update& update, std::vector<Work*>& unfinished) const;
  const Kernels& kernels() const;
  template <typename Visit>
  void for_each_owned_parameter(const Work& work, const Update& update, const Visit& visit) const;

  const Weights& weights_;
  const DeviceMesh& mesh_;
  const Hardware& hardware_;
  Orthogonalizer orthogonalize_;
  CopyStream copies_;
};

}  // namespace baton
