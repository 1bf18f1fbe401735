#pragma once

#include <baton/optimizer_config.h>

#include "layers/kernels/kernels.h"

namespace baton {

// Replaces a contiguous fp32 matrix U S V^T with about U V^T, scaled as `adjust_lr_fn` says. The products are
// taken in `dtype`, and the host never waits for a device.
void orthogonalize(const at::Tensor& matrix, const OptimizerConfig& config, const Kernels& kernels,
                   at::ScalarType dtype);

}  // namespace baton
