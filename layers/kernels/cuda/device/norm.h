#pragma once

// LayerNorm and, where `mean` is null, RMSNorm: a warp for each row. Passes after the first find the row in
// cache.

#include "layers/kernels/cuda/device/pack.h"

namespace baton::gpu {

struct Norm {
  static constexpr int kGroupThreads = kWarp;
  int64_t rows, features;
  float eps;
  const void *x, *gain, *bias;
  void* y;
  float *mean, *rstd;

  int64_t tasks() const { return rows; }
  bool whole() const { return are_whole(features, x, gain, bias, y); }

  BATON_DEVICE void run(int64_t row, auto group) const {
    const int64_t packs = packs_in(features);
    const auto count = static_cast<float>(features);
    const auto place = [&](int64_t pack) { return Place{row, pack * kPack, features}; };

    const float center =
        mean ? group.sum(packs, [&](int64_t p) { return group.load(x, place(p)).sum(); }) / count : 0;
    const auto centered = [&](int64_t p) { return group.load(x, place(p), center) - center; };
    const float squares = group.sum(packs, [&](int64_t p) {
      const Pack d = centered(p);
      return (d * d).sum();
    });
    const float scale = 1 / sqrtf(squares / count + eps);

    group.each(packs, [&](int64_t p) {
      const Place feature = place(p).in_row(0);
      const Pack scaled = centered(p) * scale * group.load(gain, feature);
      group.store(bias ? scaled + group.load(bias, feature) : scaled, y, place(p));
      if (p != 0) return;
      if (mean) mean[row] = center;
      rstd[row] = scale;
    });
  }
};

// dx = rstd x (g - mean(g) - unit x mean(g x unit)) + residual, for g = dy x gain. RMSNorm has no mean(g).
struct NormBackward {
  static constexpr int kGroupThreads = kWarp;
  int64_t rows, features;
  const void *dy, *x, *gain, *residual;
  const float *mean, *rstd;
  void* dx;

  struct Sums {
    float g = 0;
    float g_unit = 0;

    BATON_DEVICE Sums operator+(const Sums& other) const { return {g + other.g, g_unit + other.g_unit}; }
  };

  int64_t tasks() const { return rows; }
  bool whole() const { return are_whole(features, dy, x, gain, residual, dx); }

  BATON_DEVICE void run(int64_t row, auto group) const {
    const int64_t packs = packs_in(features);
    const auto count = static_cast<float>(features);
    const float center = mean ? mean[row] : 0, scale = rstd[row];
    const auto place = [&](int64_t pack) { return Place{row, pack * kPack, features}; };
    const auto unit = [&](int64_t p) { return (group.load(x, place(p)) - center) * scale; };
    const auto g = [&](int64_t p) { return group.load(dy, place(p)) * group.load(gain, place(p).in_row(0)); };

    const Sums sums = group.sum(packs, [&](int64_t p) {
      const Pack scaled = g(p);
      return Sums{scaled.sum(), (scaled * unit(p)).sum()};
    });
    const float mean_g = mean ? sums.g / count : 0, mean_g_unit = sums.g_unit / count;

    group.each(packs, [&](int64_t p) {
      const Pack d = (g(p) - mean_g - unit(p) * mean_g_unit) * scale;
      group.store(residual ? d + group.load(residual, place(p)) : d, dx, place(p));
    });
  }
};

}  // namespace baton::gpu
