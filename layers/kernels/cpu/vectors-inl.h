// SIMD vectors of fp32, loaded from and stored to arrays of any dtype. An array's last, partial vector goes
// through the same arithmetic as the others, so an element's result does not depend on its position.
//
// The include guard below is Highway's: it lets an -inl.h file be included once for each instruction set.

#if defined(BATON_CPU_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_VECTORS_INL_H
#undef BATON_CPU_VECTORS_INL_H
#else
#define BATON_CPU_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "layers/kernels/cpu/array.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr bool kIsAvx512 = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX3_ZEN4;
inline constexpr Floats kFloats;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Vector splat(float x) { return hn::Set(kFloats, x); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vector v, float* to) { hn::StoreU(v, kFloats, to); }
HWY_INLINE float sum_of(Vector v) { return hn::ReduceSum(kFloats, v); }

template <class Narrow, class D>
HWY_INLINE hn::Vec<D> widen(D d, const void* from) {
  return hn::PromoteTo(d, hn::LoadU(hn::Rebind<Narrow, D>(), static_cast<const Narrow*>(from)));
}

template <class Narrow, class D>
HWY_INLINE void narrow(hn::Vec<D> v, void* to) {
  const hn::Rebind<Narrow, D> d;
  hn::StoreU(hn::DemoteTo(d, v), d, static_cast<Narrow*>(to));
}

// Without instructions for fp16, Highway's conversions lose NaN and infinity. The compiler's keep them.
inline constexpr bool kConvertsFp16 = kIsAvx512 || HWY_TARGET == HWY_AVX2 || HWY_ARCH_ARM_A64;

#if HWY_ARCH_ARM_A64
using Half = __fp16;  // Before version 13, GCC has no other name for it there.
#else
using Half = _Float16;
#endif

template <class From, class To>
HWY_NOINLINE void convert_each(const void* from, size_t count, void* to) {
  From source[kLanes];
  To target[kLanes];
  std::memcpy(source, from, count * sizeof(From));
  std::copy_n(source, count, target);
  std::memcpy(to, target, count * sizeof(To));
}

template <class D>
HWY_INLINE hn::Vec<D> load_whole(D d, Array from, int64_t i) {
  if (HWY_LIKELY(from.dtype == Dtype::Fp32)) return hn::LoadU(d, from.floats() + i);
  const void* words = static_cast<const uint16_t*>(from.data) + i;
  if (from.dtype == Dtype::Bf16) return widen<hwy::bfloat16_t>(d, words);
  if constexpr (kConvertsFp16) return widen<hwy::float16_t>(d, words);
  float lanes[kLanes];
  convert_each<Half, float>(words, hn::MaxLanes(d), lanes);
  return hn::LoadU(d, lanes);
}

template <class D>
HWY_INLINE void store_whole(D d, hn::Vec<D> v, Array to, int64_t i) {
  if (HWY_LIKELY(to.dtype == Dtype::Fp32)) return hn::StoreU(v, d, to.floats() + i);
  void* words = static_cast<uint16_t*>(to.data) + i;
  if (to.dtype == Dtype::Bf16) return narrow<hwy::bfloat16_t, D>(v, words);
  if constexpr (kConvertsFp16) return narrow<hwy::float16_t, D>(v, words);
  float lanes[kLanes];
  hn::StoreU(v, d, lanes);
  convert_each<float, Half>(lanes, hn::MaxLanes(d), words);
}

template <class D>
HWY_NOINLINE hn::Vec<D> load_part(D d, Array from, int64_t count) {
  float buffer[kLanes] = {};
  std::memcpy(buffer, from.data, count * bytes_of(from.dtype));
  return load_whole(d, {buffer, from.dtype}, 0);
}

template <class D>
HWY_NOINLINE void store_part(D d, hn::Vec<D> v, Array to, int64_t count) {
  float buffer[kLanes];
  store_whole(d, v, {buffer, to.dtype}, 0);
  std::memcpy(to.data, buffer, count * bytes_of(to.dtype));
}

// The elements from `i` on. Those from `end` on are not read, and their lanes are zero.
template <class D = Floats>
HWY_INLINE hn::Vec<D> load(Array from, int64_t i, int64_t end, D d = {}) {
  if (HWY_LIKELY(i + int64_t{hn::MaxLanes(d)} <= end)) return load_whole(d, from, i);
  return load_part(d, from + i, end - i);
}

// Rounds to the array's dtype. Elements from `end` on are not written.
template <class V>
HWY_INLINE void store(V v, Array to, int64_t i, int64_t end) {
  const hn::DFromV<V> d;
  if (HWY_LIKELY(i + int64_t{hn::MaxLanes(d)} <= end)) return store_whole(d, v, to, i);
  store_part(d, v, to + i, end - i);
}

// Copies [rows, columns] between two row-major matrices, converting the dtype.
HWY_NOINLINE inline void copy_rows(Matrix from, int64_t rows, int64_t columns, Matrix to) {
  // Every bf16 product ends by rounding, so that case takes two vectors at a time.
  const bool rounds = from.first.dtype == Dtype::Fp32 && to.first.dtype == Dtype::Bf16;
  const int64_t paired = rounds ? columns / (2 * kLanes) * (2 * kLanes) : 0;
  const hn::Repartition<hwy::bfloat16_t, Floats> halves;
  for (int64_t row = 0; row < rows; ++row) {
    const Array source = from.at(row, 0);
    const Array target = to.at(row, 0);
    for (int64_t i = 0; i < paired; i += 2 * kLanes) {
      hn::StoreU(hn::OrderedDemote2To(halves, load(source.floats() + i), load(source.floats() + i + kLanes)),
                 halves, static_cast<hwy::bfloat16_t*>(target.data) + i);
    }
    for (int64_t i = paired; i < columns; i += kLanes) store(load(source, i, columns), target, i, columns);
  }
}

// For x = n ln 2 + r, e^x is 2^n (1 + r q), where q approximates (e^r - 1) / r.
struct ReducedExponent {
  Vector power_of_two, r, q;
};

HWY_INLINE ReducedExponent reduce_exponent(Vector x) {
  // Adding 1.5 x 2^23 rounds to an integer, left in the low bits; 127 is the exponent's bias.
  const Vector shifter = splat(0x1.8p23f + 127);
  const Vector shifted = hn::MulAdd(x, splat(1.44269504f), shifter);
  const Vector n = shifted - shifter;
  const Vector r = hn::MulAdd(n, splat(2.12194440e-4f), hn::MulAdd(n, splat(-0.693359375f), x));
  Vector p = hn::MulAdd(splat(0.00138145594f), r, splat(0.00836872128f));
  p = hn::MulAdd(p, r, splat(0.0416683889f));
  p = hn::MulAdd(p, r, splat(0.166665206f));
  p = hn::MulAdd(p, r, splat(0.499999934f));
  const auto power_of_two = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted));
  return {hn::BitCast(kFloats, power_of_two), r, hn::MulAdd(p, r, splat(1))};
}

// e^x within two ulps, for x below 88. Zero where the result would be denormal, and NaN for NaN.
HWY_INLINE Vector exponential(Vector x) {
  const ReducedExponent e = reduce_exponent(x);
  return hn::IfThenZeroElse(x < splat(-87), hn::MulAdd(e.q, e.r, splat(1)) * e.power_of_two);
}

// tanh(x), and NaN for NaN. It is -m / (m + 2) with m = e^(-2|x|) - 1, which is found without cancellation: a
// soft cap multiplies the error at small arguments.
HWY_INLINE Vector hyperbolic_tangent(Vector x) {
  const Vector u = hn::Abs(x) * splat(-2), lowest = splat(-40);
  const ReducedExponent e = reduce_exponent(hn::IfThenElse(u < lowest, lowest, u));
  const Vector m = hn::MulAdd(e.q * e.r, e.power_of_two, e.power_of_two - splat(1));
  return hn::CopySign(m / (m + splat(2)), x);
}

// tanh's derivative, from its value. It is 0 where that has been masked to minus infinity.
HWY_INLINE Vector tanh_slope(Vector tanh) {
  const Vector t = hn::Max(tanh, splat(-1));
  return hn::NegMulAdd(t, t, splat(1));
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
