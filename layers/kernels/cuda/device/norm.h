#pragma once

// LayerNorm of x [rows, features], with a group of threads for each row. Each mean is over one row, and
// g = dy * gain:
//
//   rstd = 1 / sqrt(mean((x - mean(x))^2) + eps)
//   u    = (x - mean(x)) * rstd
//   y    = u * gain + bias
//   dx   = rstd * (g - mean(g) - u * mean(g * u))
//
// A null `mean` selects RMSNorm, which has neither mean(x) nor mean(g). A row is read several times, but it
// is in the cache after the first. The gradients of the gain and the bias are in row_sums.h.

#include "layers/kernels/cuda/device/pack.h"

namespace baton::gpu {

struct Norm {
  static constexpr int kGroupThreads = kWarp;
  int64_t rows, features;
  float eps, gain_offset;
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
      const Pack scaled = centered(p) * scale * (group.load(gain, feature) + gain_offset);
      group.store(bias ? scaled + group.load(bias, feature) : scaled, y, place(p));
      if (p != 0) return;
      if (mean) mean[row] = center;
      rstd[row] = scale;
    });
  }
};

// Computes dx, and adds `residual` to it if there is one.
struct NormBackward {
  // On an H100, one warp to a row takes half as long again at 2,048 features.
  static constexpr int kGroupThreads = 4 * kWarp;
  int64_t rows, features;
  float gain_offset;
  const void *dy, *x, *gain, *residual;
  const float *mean, *rstd;
  void* dx;

  struct Sums {
    float g = 0;
    float gu = 0;

    BATON_DEVICE Sums operator+(const Sums& other) const { return {g + other.g, gu + other.gu}; }
  };

  int64_t tasks() const { return rows; }
  bool whole() const { return are_whole(features, dy, x, gain, residual, dx); }

  BATON_DEVICE void run(int64_t row, auto group) const {
    const int64_t packs = packs_in(features);
    const auto count = static_cast<float>(features);
    const float center = mean ? mean[row] : 0, scale = rstd[row];
    const auto place = [&](int64_t pack) { return Place{row, pack * kPack, features}; };
    const auto u = [&](int64_t p) { return (group.load(x, place(p)) - center) * scale; };
    const auto g = [&](int64_t p) {
      return group.load(dy, place(p)) * (group.load(gain, place(p).in_row(0)) + gain_offset);
    };

    const Sums sums = group.sum(packs, [&](int64_t p) {
      const Pack scaled = g(p);
      return Sums{scaled.sum(), (scaled * u(p)).sum()};
    });
    const float mean_g = mean ? sums.g / count : 0, mean_gu = sums.gu / count;

    group.each(packs, [&](int64_t p) {
      const Pack d = (g(p) - mean_g - u(p) * mean_gu) * scale;
      group.store(residual ? d + group.load(residual, place(p)) : d, dx, place(p));
    });
  }
};

}  // namespace baton::gpu
