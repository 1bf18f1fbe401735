// The optimizer's two passes over flat fp32 arrays: the sums of squares for the gradient norm, and the update
// of Adam (Kingma and Ba, 2015) or AdamW (Loshchilov and Hutter, 2019):
//
//   g = clamp(gradient * gradient_scale, -clip_value, clip_value) + l2 * w
//   m = beta1 * m + (1 - beta1) * g
//   v = beta2 * v + (1 - beta2) * g^2
//   w = decay * w - step_size * m / (sqrt(v) * inverse_sqrt_correction + eps)
//
// The caller folds the learning rate and the bias corrections into `step_size` and `inverse_sqrt_correction`.

#if defined(BATON_CPU_OPTIMIZER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_OPTIMIZER_INL_H
#undef BATON_CPU_OPTIMIZER_INL_H
#else
#define BATON_CPU_OPTIMIZER_INL_H
#endif

#include <limits>

#include "layers/kernels/cpu/parallel.h"
#include "layers/kernels/cpu/routines.h"
#include "layers/kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

inline void block_sums_of_squares(Array x, int64_t count, int64_t block, double* sums) {
  parallel_runs(divide_up(count, block), block, [=](int64_t first, int64_t last) HWY_ATTR {
    const hn::Repartition<double, Floats> doubles;
    for (int64_t b = first; b < last; ++b) {
      const int64_t end = std::min(count, (b + 1) * block);
      auto low_sum = hn::Zero(doubles), high_sum = hn::Zero(doubles);
      for (int64_t i = b * block; i < end; i += kLanes) {
        const Vector values = load(x, i, end);
        const auto low = hn::PromoteLowerTo(doubles, values), high = hn::PromoteUpperTo(doubles, values);
        low_sum = hn::MulAdd(low, low, low_sum);
        high_sum = hn::MulAdd(high, high, high_sum);
      }
      sums[b] = hn::ReduceSum(doubles, low_sum + high_sum);
    }
  });
}

// This is bound by memory bandwidth, so it loses nothing by avoiding fused multiply-adds. It rounds after
// each operation, exactly as the portable kernel does.
inline void adam(const Adam& arguments) {
  parallel_runs(arguments.count, 1, [&](int64_t begin, int64_t end) HWY_ATTR {
    const Adam a = arguments;  // A local copy, which no store can alias.
    const Vector limit = splat(a.clip_value > 0 ? a.clip_value : std::numeric_limits<float>::infinity());
    const Vector beta1 = splat(a.beta1), rest1 = splat(1 - a.beta1);
    const Vector beta2 = splat(a.beta2), rest2 = splat(1 - a.beta2);
    for (int64_t i = begin; i < end; i += kLanes) {
      Vector w = load(a.w, i, end);
      Vector g = load(a.gradient, i, end) * splat(a.gradient_scale);
      g = hn::IfThenElse(hn::Abs(g) > limit, hn::CopySign(limit, g), g);  // Min and Max may drop a NaN.
      g += w * splat(a.l2);
      const Vector m = load(a.m, i, end) * beta1 + g * rest1;
      const Vector v = load(a.v, i, end) * beta2 + g * g * rest2;
      const Vector root = hn::Sqrt(v) * splat(a.inverse_sqrt_correction) + splat(a.eps);
      w = w * splat(a.decay) - m * splat(a.step_size) / root;
      store(m, a.m, i, end);
      store(v, a.v, i, end);
      store(w, a.w, i, end);
      if (a.rounded) store(w, a.rounded, i, end);
    }
  });
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
