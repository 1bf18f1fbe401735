#pragma once

// The head's loss where each tensor rank has the rows of a part of the vocabulary. No rank sees another's
// logits: for each position they exchange two numbers.

#include "layers/kernels/kernels.h"
#include "layers/team.h"

namespace baton::layers {

// As Kernels::head_loss, for a `w` and `bias` that start at token `first_token`. Every rank of `team` gets
// the whole loss and the whole dx.
Kernels::HeadResult split_head_loss(const Kernels& kernels, const Team& team, int64_t first_token,
                                    const at::Tensor& x, const at::Tensor& w, const at::Tensor& bias,
                                    const at::Tensor& targets, const Kernels::HeadGradients& gradients);

// For the planner; `vocabulary` is one rank's.
int64_t split_head_scratch(const Kernels& kernels, const Team& team, int64_t rows, int64_t hidden,
                           int64_t vocabulary, at::ScalarType dtype);
LayerTraffic split_head_traffic(const Team& team, int64_t rows, int64_t dx_bytes);

}  // namespace baton::layers
