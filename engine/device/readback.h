#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "engine/comm/activity.h"

namespace baton {

// Brings many small fp64 tensors to the host with one copy, and so with one wait for the device.
class Readback {
 public:
  // `to` has the size of `values`, and must stay in place until `complete`.
  void add(const at::Tensor& values, std::span<double> to);

  void complete(Activity& activity);

 private:
  std::vector<at::Tensor> sources_;
  std::vector<std::span<double>> targets_;
};

}  // namespace baton
