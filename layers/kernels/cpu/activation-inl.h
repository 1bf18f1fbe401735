// The MLP's activation functions and their derivatives. With Phi and phi the standard normal distribution and
// density, and s the sigmoid:
//
//   GELU        f = x Phi(x)                                         f' = Phi(x) + x phi(x)
//   tanh GELU   f = x s(u), u = 2 sqrt(2 / pi) (x + 0.044715 x^3)    f' = s(u) + x s(u) (1 - s(u)) u'
//   SiLU        the same with u = x
//   ReLU        f = max(x, 0)
//   ReLU^2      f = max(x, 0)^2 (So et al., 2021)                    f' = 2 max(x, 0)
//
// The gated forms (GeGLU and SwiGLU; Shazeer, 2020) take x as [rows, 2 features], a gate and then a value,
// and give y = f(gate) * value as [rows, features].

#if defined(BATON_CPU_ACTIVATION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_ACTIVATION_INL_H
#undef BATON_CPU_ACTIVATION_INL_H
#else
#define BATON_CPU_ACTIVATION_INL_H
#endif

#include "layers/kernels/cpu/parallel.h"
#include "layers/kernels/cpu/routines.h"
#include "layers/kernels/cpu/vectors-inl.h"
#include "layers/kernels/normal_tail.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

// f(x) and f'(x). After inlining, the compiler drops whichever one a pass does not use.
struct Activated {
  Vector value;
  Vector derivative;
};

struct Gelu {
  HWY_INLINE Activated operator()(Vector x) const {
    constexpr auto kPolynomial = normal_tail_polynomial();
    const Vector t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.25f), splat(1));
    Vector p = splat(kPolynomial[0]);
#pragma GCC unroll 8
    for (size_t i = 1; i < kPolynomial.size(); ++i) p = hn::MulAdd(p, t, splat(kPolynomial[i]));
    const Vector gaussian = exponential(x * x * splat(-0.5f));
    const Vector tail = p * t * gaussian;
    const Vector cdf = hn::IfNegativeThenElse(x, tail, splat(1) - tail);
    return {x * cdf, hn::MulAdd(x * splat(0.398942280f), gaussian, cdf)};
  }
};

// x sigmoid(u) and its derivative, where `du` is du/dx. The exponent is never positive, so it cannot
// overflow.
HWY_INLINE Activated times_sigmoid(Vector x, Vector u, Vector du) {
  const Vector e = exponential(hn::Neg(hn::Abs(u)));
  const Vector larger = splat(1) / (splat(1) + e);
  const Vector smaller = e * larger;
  const Vector sigmoid = hn::IfNegativeThenElse(u, smaller, larger);
  return {x * sigmoid, hn::MulAdd(larger * smaller * x, du, sigmoid)};
}

struct GeluTanh {
  // (1 + tanh(z)) / 2 is sigmoid(2z).
  HWY_INLINE Activated operator()(Vector x) const {
    constexpr float kLinear = 1.59576912f;  // 2 sqrt(2 / pi)
    constexpr float kCubic = kLinear * 0.044715f;
    const Vector square = x * x;
    return times_sigmoid(x, x * hn::MulAdd(square, splat(kCubic), splat(kLinear)),
                         hn::MulAdd(square, splat(3 * kCubic), splat(kLinear)));
  }
};

struct Silu {
  HWY_INLINE Activated operator()(Vector x) const { return times_sigmoid(x, x, splat(1)); }
};

struct Relu {
  HWY_INLINE Activated operator()(Vector x) const {
    const auto off = x <= splat(0);  // False for NaN, so a NaN passes through.
    return {hn::IfThenZeroElse(off, x), hn::IfThenZeroElse(off, splat(1))};
  }
};

struct Relu2 {
  HWY_INLINE Activated operator()(Vector x) const {
    const Vector relu = Relu()(x).value;
    return {relu * relu, relu + relu};
  }
};

template <class Function, bool Gated, bool Backward>
void activate_rows(const Activate& a) {
  parallel_runs(a.rows, a.features, [&](int64_t begin, int64_t end) HWY_ATTR {
    // Without a gate, the task's rows are treated as one long row.
    const int64_t n = Gated ? a.features : (end - begin) * a.features;
    for (int64_t row = begin; row < (Gated ? end : begin + 1); ++row) {
      const int64_t output = row * a.features;
      const int64_t input = Gated ? 2 * output : output;
      const Array x = a.x + input, dx = a.dx + input, y = a.y + output, dy = a.dy + output;
      for (int64_t i = 0; i < n; i += kLanes) {
        const Activated f = Function()(load(x, i, n));
        if constexpr (!Backward) {
          store(Gated ? f.value * load(x, n + i, 2 * n) : f.value, y, i, n);
        } else if constexpr (Gated) {
          const Vector gradient = load(dy, i, n);
          store(gradient * load(x, n + i, 2 * n) * f.derivative, dx, i, n);
          store(gradient * f.value, dx, n + i, 2 * n);
        } else {
          store(load(dy, i, n) * f.derivative, dx, i, n);
        }
      }
    }
  });
}

template <bool Backward>
void activate_pass(const Activate& a) {
  switch (a.activation) {
    case Activation::Gelu:
      return activate_rows<Gelu, false, Backward>(a);
    case Activation::GeluTanh:
      return activate_rows<GeluTanh, false, Backward>(a);
    case Activation::Relu:
      return activate_rows<Relu, false, Backward>(a);
    case Activation::Relu2:
      return activate_rows<Relu2, false, Backward>(a);
    case Activation::Geglu:
      return activate_rows<Gelu, true, Backward>(a);
    case Activation::Swiglu:
      return activate_rows<Silu, true, Backward>(a);
    case Activation::GegluTanh:
      return activate_rows<GeluTanh, true, Backward>(a);
  }
}

inline void activate(const Activate& a) { activate_pass<false>(a); }
inline void activate_backward(const Activate& a) { activate_pass<true>(a); }

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
