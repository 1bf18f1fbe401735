#pragma once

// What the portable kernels share. They compute in fp32 whatever the dtype, and round once, as they store.

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>

#include "layers/kernels/philox.h"

namespace baton::portable {

// `x` in fp32, which may be `x` itself.
inline at::Tensor wide(const at::Tensor& x) { return x.to(at::kFloat); }

// [..., features] as [rows, features].
inline at::Tensor rows_of(const at::Tensor& x) { return x.defined() ? x.view({-1, x.size(-1)}) : x; }

// Replaces each x with cap tanh(x / cap), in place, unless `cap` is 0.
inline at::Tensor apply_softcap(const at::Tensor& x, double cap) {
  return cap > 0 ? x.div_(cap).tanh_().mul_(cap) : x;
}

// Replaces capped values with the cap's derivative there, 1 - tanh^2. It is 0 where one has been masked to
// minus infinity.
inline at::Tensor to_softcap_slope(const at::Tensor& capped, double cap) {
  capped.div_(cap).clamp_min_(-1);
  return capped.mul_(capped).neg_().add_(1);
}

// What the z-loss multiplies the softmax by in the gradient of the logits.
inline at::Tensor z_loss_factor(const at::Tensor& logsumexp, double z_loss) {
  return logsumexp.mul(2 * z_loss).add_(1);
}

// A tile's temporaries stay in a CPU's cache; on an accelerator, a tile is worth a launch.
inline constexpr int64_t kCpuTile = 1 << 16;
inline int64_t tile_elements(const at::Tensor& x) { return x.is_cpu() ? kCpuTile : 1 << 24; }

// Calls `work` on each run of `count` rows of the tensors. An undefined one stays undefined.
template <typename Work, typename... Others>
void by_rows(int64_t count, const Work& work, const at::Tensor& x, const Others&... others) {
  for (int64_t first = 0; first < x.size(0); first += count) {
    const auto tile = [&](const at::Tensor& t) { return t.defined() ? t.slice(0, first, first + count) : t; };
    work(tile(x), tile(others)...);
  }
}

// The same, with as many rows as make a tile of `x`.
template <typename Work, typename... Others>
void by_tiles(const Work& work, const at::Tensor& x, const Others&... others) {
  if (x.numel() == 0) return;
  by_rows(std::max<int64_t>(1, tile_elements(x) / (x.numel() / x.size(0))), work, x, others...);
}

// `!dropout.keeps(row, element)` for `count` elements from `first`, as booleans on `device`.
at::Tensor dropped(const Dropout& dropout, int64_t row, int64_t first, int64_t count, at::Device device);

}  // namespace baton::portable
