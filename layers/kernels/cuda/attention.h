#pragma once

// Attention on a GPU. It uses a library's fused kernel (FlashAttention or cuDNN) where one applies. Otherwise
// it takes the unfused path, which handles any mask, dtype and head size, and draws Baton's own dropout mask.

#include "layers/kernels/cuda/gpu.h"

namespace baton::gpu {

Kernels::Attended attend(const Gpu& gpu, const at::Tensor& qkv, const AttentionOptions& options);
at::Tensor attend_backward(const Gpu& gpu, const at::Tensor& doutput, const at::Tensor& qkv,
                           const Kernels::Attended& attended, const AttentionOptions& options);
int64_t attention_scratch(const Gpu& gpu, int64_t batch, int64_t length, const AttentionOptions& options,
                          at::ScalarType dtype);

// The sequences to give flash attention's backward pass, on a GPU with that many multiprocessors. To add in a
// fixed order, that pass launches ceil(processors / (sequences x heads)) thread blocks for each head, and one
// block fills a multiprocessor. Rounding up leaves a few blocks for a second wave, during which most of the
// GPU idles. So empty sequences follow the real ones, which lowers the quotient until one wave is enough.
PackedSequences sequences_for_one_wave(const CausalAttention& attention, int64_t processors);

}  // namespace baton::gpu
