// Expands NF4 records, which base/nf4.h describes. The 16 levels fit in one or two vectors, so a shuffle
// looks up a vector of codes at a time.

#if defined(BATON_CPU_NF4_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_NF4_INL_H
#undef BATON_CPU_NF4_INL_H
#else
#define BATON_CPU_NF4_INL_H
#endif

#include "base/nf4.h"
#include "layers/kernels/cpu/parallel.h"
#include "layers/kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

using Codes = hn::RebindToSigned<Floats>;

HWY_INLINE Vector levels_of(hn::Vec<Codes> codes, const float* levels) {
  if constexpr (kLanes == 16) return hn::TableLookupLanes(load(levels), hn::IndicesFromVec(kFloats, codes));
  if constexpr (kLanes == 8)
    return hn::TwoTablesLookupLanes(kFloats, load(levels), load(levels + 8),
                                    hn::IndicesFromVec(kFloats, codes));
  return hn::GatherIndex(kFloats, levels, codes);
}

inline void expand_nf4(const uint8_t* records, int64_t groups, int64_t group, Array values) {
  parallel_runs(groups, group, [=](int64_t begin, int64_t end) HWY_ATTR {
    constexpr std::array kLevels = nf4::levels();
    const int64_t half = nf4::code_bytes(group);
    for (int64_t index = begin; index < end; ++index) {
      const uint8_t* record = records + index * nf4::record_bytes(group);
      const Vector scale = splat(nf4::scale_of(record, group));
      const Array out = values + index * group;
      if (half < kLanes) {
        for (int64_t i = 0; i < group; ++i)
          store(splat(kLevels[nf4::code_of(record, group, i)]) * scale, out, i, i + 1);
        continue;
      }
      for (int64_t i = 0; i < half; i += kLanes) {
        const auto bytes = hn::PromoteTo(Codes(), hn::LoadU(hn::Rebind<uint8_t, Codes>(), record + i));
        store(levels_of(hn::And(bytes, hn::Set(Codes(), 15)), kLevels.data()) * scale, out, i, group);
        store(levels_of(hn::ShiftRight<4>(bytes), kLevels.data()) * scale, out, half + i, group);
      }
    }
  });
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
