#pragma once

// The vocabulary-parallel cross-entropy of Megatron-LM, where each tensor rank has the head's rows for a part
// of the vocabulary. The logits are never gathered. Since loss = logsumexp(logits) - logits[target], it is
// enough that the ranks all-gather two numbers for each position: their own log-sum-exp, and the target's
// logit if they have it.

#include "layers/kernels/kernels.h"
#include "layers/parallel/collectives.h"

namespace baton::layers {

// As Kernels::head_loss, for a `w` and `bias` that start at token `first_token`. Every rank of `group` gets
// the whole loss and the whole dx.
LossResult vocab_parallel_loss(const Kernels& kernels, const ProcessGroup& group, int64_t first_token,
                               const at::Tensor& x, const at::Tensor& w, const at::Tensor& bias,
                               const at::Tensor& targets, const LossOptions& options);

// For the planner; `vocabulary` is one rank's.
int64_t vocab_parallel_scratch(const Kernels& kernels, const ProcessGroup& group, int64_t rows,
                               int64_t hidden, int64_t vocabulary, at::ScalarType dtype);
LayerTraffic vocab_parallel_traffic(const ProcessGroup& group, int64_t rows, int64_t dx_bytes);

}  // namespace baton::layers
