// LayerNorm (Ba et al., 2016) and RMSNorm (Zhang and Sennrich, 2019). x and y are [rows, features], gain and
// bias are [features], and each mean is over one row:
//
//   rstd = 1 / sqrt(mean((x - mean(x))^2) + eps)
//   u    = (x - mean(x)) * rstd
//   y    = u * gain + bias
//
// The backward pass recomputes u from the saved mean and rstd, each [rows]. With g = dy * gain:
//
//   dx    = rstd * (g - mean(g) - u * mean(g * u))
//   dgain = the sum over the rows of dy * u
//   dbias = the sum over the rows of dy
//
// In dx, mean(g) is the gradient through the row's mean, and the last term is the gradient through rstd.
// RMSNorm subtracts no mean, so it has neither mean(x) nor mean(g), and it has no bias.

#if defined(BATON_CPU_NORM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_NORM_INL_H
#undef BATON_CPU_NORM_INL_H
#else
#define BATON_CPU_NORM_INL_H
#endif

#include <cmath>

#include "layers/kernels/cpu/parallel.h"
#include "layers/kernels/cpu/routines.h"
#include "layers/kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

// x - mean, and zero in the lanes past the end.
HWY_INLINE Vector centered(Array x, int64_t i, int64_t end, Vector mean) {
  const Vector difference = load(x, i, end) - mean;
  return HWY_LIKELY(i + kLanes <= end) ? difference
                                       : hn::IfThenElseZero(hn::FirstN(kFloats, end - i), difference);
}

HWY_INLINE Vector gain_at(const Norm& a, int64_t i) {
  return load(a.gain, i, a.features) + splat(a.gain_offset);
}

inline void norm(const Norm& arguments) {
  parallel_runs(arguments.rows, arguments.features, [&](int64_t begin, int64_t end) HWY_ATTR {
    const Norm a = arguments;  // A local copy, which no store can alias.
    const int64_t n = a.features;
    for (int64_t row = begin; row < end; ++row) {
      const Array x = a.x + row * n, y = a.y + row * n;
      Vector mean = splat(0);
      if (a.mean) {
        for (int64_t i = 0; i < n; i += kLanes) mean += load(x, i, n);
        a.mean[row] = sum_of(mean) / n;
        mean = splat(a.mean[row]);
      }
      Vector squares = splat(0);
      for (int64_t i = 0; i < n; i += kLanes) {
        const Vector difference = centered(x, i, n, mean);
        squares += difference * difference;
      }
      a.rstd[row] = 1 / std::sqrt(sum_of(squares) / n + a.eps);
      const Vector rstd = splat(a.rstd[row]);
      for (int64_t i = 0; i < n; i += kLanes) {
        const Vector scaled = (load(x, i, n) - mean) * rstd * gain_at(a, i);
        store(a.bias ? scaled + load(a.bias, i, n) : scaled, y, i, n);
      }
    }
  });
}

// Each group of rows has its own partial sums of dgain and dbias, which are then added in order. The number
// of groups depends only on the rows, so the bits do not depend on the threads.
inline int64_t norm_groups(int64_t rows) { return std::min<int64_t>(divide_up(rows, 64), 32); }

inline int64_t norm_backward_scratch(int64_t rows, int64_t features) {
  return norm_groups(rows) * 2 * round_up(features, kLanes);
}

inline void norm_backward(const Norm& arguments) {
  const int64_t groups = norm_groups(arguments.rows);
  const int64_t padded = round_up(arguments.features, kLanes);
  parallel_for(groups, [&](int64_t group) HWY_ATTR {
    const Norm a = arguments;
    const int64_t n = a.features;
    float* dgain = a.scratch + group * 2 * padded;
    float* dbias = dgain + padded;
    std::fill_n(dgain, 2 * padded, 0.f);
    for (int64_t row = a.rows * group / groups, end = a.rows * (group + 1) / groups; row < end; ++row) {
      const Array x = a.x + row * n, dy = a.dy + row * n, dx = a.dx + row * n,
                  residual = a.residual + row * n;
      const Vector mean = splat(a.mean ? a.mean[row] : 0);
      const Vector rstd = splat(a.rstd[row]);
      Vector sum_g = splat(0), sum_gu = splat(0);
      for (int64_t i = 0; i < n; i += kLanes) {
        const Vector u = centered(x, i, n, mean) * rstd;
        const Vector gradient = load(dy, i, n);
        const Vector g = gradient * gain_at(a, i);
        sum_g += g;
        sum_gu = hn::MulAdd(g, u, sum_gu);
        store(hn::MulAdd(gradient, u, load(dgain + i)), dgain + i);
        store(gradient + load(dbias + i), dbias + i);
      }
      const Vector mean_g = splat(a.mean ? sum_of(sum_g) / n : 0);
      const Vector mean_gu = splat(sum_of(sum_gu) / n);
      for (int64_t i = 0; i < n; i += kLanes) {
        const Vector u = (load(x, i, n) - mean) * rstd;
        const Vector g = load(dy, i, n) * gain_at(a, i);
        const Vector result = hn::NegMulAdd(u, mean_gu, g - mean_g) * rstd;
        store(residual ? result + load(residual, i, n) : result, dx, i, n);
      }
    }
  });
  for (int64_t i = 0; i < arguments.features; i += kLanes) {
    Vector dgain = splat(0), dbias = splat(0);
    for (int64_t group = 0; group < groups; ++group) {
      dgain += load(arguments.scratch + group * 2 * padded + i);
      dbias += load(arguments.scratch + (group * 2 + 1) * padded + i);
    }
    store(dgain, {arguments.dgain}, i, arguments.features);
    if (arguments.dbias) store(dbias, {arguments.dbias}, i, arguments.features);
  }
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
