#pragma once

// `Kernels::norm` and `Kernels::norm_backward` for rows whose features the ranks of a group divide evenly, as
// they do in a norm over all attention heads. Only the rows' means travel: each rank sums its slice, and the
// sums are all-reduced.

#include <baton/process_group.h>

#include "layers/kernels/kernels.h"

namespace baton::layers {

Kernels::Normalized split_norm(const ProcessGroup& group, const at::Tensor& x, const at::Tensor& gain,
                               const at::Tensor& bias, const NormOptions& options);

Kernels::NormGradients split_norm_backward(const Kernels& kernels, const ProcessGroup& group,
                                           const at::Tensor& dy, const at::Tensor& x, const at::Tensor& gain,
                                           const at::Tensor& mean, const at::Tensor& rstd,
                                           const at::Tensor& residual, const NormOptions& options);

}  // namespace baton::layers
