#pragma once

// The optimizer's two passes over flat fp32 arrays: the sums of squares for the gradient norm, and the Adam
// update. `AdamStep` in layers/kernels/kernels.h gives the formula.

#include "layers/kernels/cuda/device/pack.h"

namespace baton::gpu {

struct SumsOfSquares {
  static constexpr int kGroupThreads = kWarp;
  int64_t count, block;
  const float* x;
  double* sums;

  int64_t tasks() const { return divide_up(count, block); }
  bool whole() const { return are_whole(count, block, x); }

  BATON_DEVICE void run(int64_t task, auto group) const {
    const int64_t first = task * block, size = first + block < count ? block : count - first;
    const double sum = group.sum(packs_in(size), [&](int64_t p) {
      const Pack values = group.load(x, first + p * kPack, size - p * kPack);
      return values.fold(0.0, [](double partial, double value) { return partial + value * value; });
    });
    group.each(1, [&](int64_t) { sums[task] = sum; });
  }
};

// This does the same operations in the same order as the CPU's kernel, so an offloaded optimizer gives the
// same bits.
struct Adam {
  static constexpr int kGroupThreads = 1;
  int64_t count;
  float gradient_scale, limit, l2, decay;
  float beta1, rest1, beta2, rest2;  // A beta, and 1 minus it.
  float step_size, inverse_sqrt_correction, eps;
  const float* gradient;
  float *w, *m, *v;
  void* rounded;

  int64_t tasks() const { return packs_in(count); }
  bool whole() const { return are_whole(count, gradient, w, m, v, rounded); }

  BATON_DEVICE void run(int64_t task, auto group) const {
    const Place at{0, task * kPack, count};
    const Pack old_w = group.load(w, at), old_m = group.load(m, at), old_v = group.load(v, at);
    const Pack raw = group.load(gradient, at) * gradient_scale;
    // fminf and fmaxf would drop a NaN.
    const Pack clipped =
        Pack::of([&](int k) { return fabsf(raw[k]) > limit ? copysignf(limit, raw[k]) : raw[k]; });
    const Pack g = clipped + old_w * l2;
    const Pack new_m = old_m * beta1 + g * rest1, new_v = old_v * beta2 + g * g * rest2;
    const Pack new_w = old_w * decay - Pack::of([&](int k) {
                         return new_m[k] * step_size / (sqrtf(new_v[k]) * inverse_sqrt_correction + eps);
                       });
    group.store(new_m, m, at);
    group.store(new_v, v, at);
    group.store(new_w, w, at);
    if (rounded) group.store(new_w, rounded, at);
  }
};

}  // namespace baton::gpu
