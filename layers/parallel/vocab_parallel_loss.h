#pragma once

// The head's loss where each tensor rank has the rows of a part of the vocabulary. No rank sees another's
// logits: for each position they exchange two numbers.

#include "layers/kernels/kernels.h"
#include "layers/parallel/process_group.h"

namespace baton::layers {

// As Kernels::head_loss, for a `w` and `bias` that start at token `first_token`. Every rank of `group` gets
// the whole loss and the whole dx.
Kernels::HeadResult vocab_parallel_loss(const Kernels& kernels, const ProcessGroup& group, int64_t first_token,
                                    const at::Tensor& x, const at::Tensor& w, const at::Tensor& bias,
                                    const at::Tensor& targets, const Kernels::HeadGradients& gradients);

// For the planner; `vocabulary` is one rank's.
int64_t vocab_parallel_scratch(const Kernels& kernels, const ProcessGroup& group, int64_t rows, int64_t hidden,
                           int64_t vocabulary, at::ScalarType dtype);
LayerTraffic vocab_parallel_traffic(const ProcessGroup& group, int64_t rows, int64_t dx_bytes);

}  // namespace baton::layers
