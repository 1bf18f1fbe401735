#pragma once

// Expands NF4 records, which base/nf4.h describes, with one thread for each pack of the result.

#include "base/nf4.h"
#include "layers/kernels/cuda/device/pack.h"

namespace baton::gpu {

struct ExpandNf4 {
  static constexpr int kGroupThreads = 1;
  int64_t count;
  int group_bits;  // A record holds 2 to this power elements.
  const uint8_t* records;
  void* values;

  int64_t tasks() const { return packs_in(count); }
  bool whole() const { return are_whole(count, values); }

  BATON_DEVICE void run(int64_t task, auto group) const {
    const int64_t size = int64_t{1} << group_bits;
    const Place at{0, task * kPack, count};
    const auto record_of = [&](int k) {
      return records + ((at.column + k) >> group_bits) * nf4::record_bytes(size);
    };
    const float shared_scale = nf4::scale_of(record_of(0), size);
    const Pack expanded = Pack::of([&](int k) {
      if (k >= at.left()) return 0.f;
      const float scale = size >= kPack ? shared_scale : nf4::scale_of(record_of(k), size);
      return level(nf4::code_of(record_of(k), size, (at.column + k) & (size - 1))) * scale;
    });
    group.store(expanded, values, at);
  }

 private:
  // Selects among registers, since an array with a varying index would go to the thread's local memory.
  static BATON_DEVICE float level(int code) {
    constexpr std::array kLevels = nf4::levels();
    float chosen = kLevels[0];
    BATON_UNROLL
    for (int i = 1; i < 16; ++i) chosen = code == i ? kLevels[i] : chosen;
    return chosen;
  }
};

}  // namespace baton::gpu
