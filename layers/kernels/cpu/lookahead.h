#pragma once

// Software prefetching. A matrix product leaves the memory bus idle, while the copies and elementwise passes
// around it mostly wait for memory. So the product's inner loop prefetches what they will need next, a few
// cache lines at a time.

#include <algorithm>
#include <array>

#include "layers/kernels/cpu/array.h"

namespace baton::cpu {

// Equally spaced runs of bytes.
struct Region {
  const std::byte* first = nullptr;
  int64_t runs = 0;
  int64_t bytes = 0;
  int64_t stride = 0;

  // The `i`th part, where each has `count` runs.
  Region part(int64_t i, int64_t count) const {
    if (i * count >= runs) return {};
    return {first + i * count * stride, std::min(count, runs - i * count), bytes, stride};
  }
};

inline Region region_of(const Matrix& matrix, int64_t rows, int64_t columns) {
  if (rows <= 0 || columns <= 0) return {};
  const auto* first = static_cast<const std::byte*>(matrix.first.data);
  const int64_t size = bytes_of(matrix.first.dtype);
  if (matrix.column_stride == 1) return {first, rows, columns * size, matrix.row_stride * size};
  return {first, columns, rows * size, matrix.column_stride * size};
}

// A queue of regions to prefetch. Each `step` asks for the next few cache lines. No result depends on it.
class Lookahead {
 public:
  void clear() { next_ = end_ = offset_ = 0; }

  void add(const Region& region) {
    if (region.runs > 0 && end_ < std::ssize(regions_)) regions_[end_++] = region;
  }

  [[gnu::always_inline]] void step() {
    if (next_ == end_) return;
    Region& region = regions_[next_];
    const int64_t last = region.bytes - 1;
#pragma GCC unroll 4
    for (int64_t line = 0; line < kLines; ++line) {
      __builtin_prefetch(region.first + std::min(offset_ + line * kLineBytes, last), 0, kIntoSecondLevel);
    }
    offset_ += kLines * kLineBytes;
    if (offset_ <= last) return;
    offset_ = 0;
    if (--region.runs == 0) {
      ++next_;
    } else {
      region.first += region.stride;
    }
  }

 private:
  static constexpr int64_t kLines = 4;
  static constexpr int64_t kLineBytes = 64;
  static constexpr int kIntoSecondLevel = 2;

  std::array<Region, 6> regions_;
  int64_t next_ = 0;
  int64_t end_ = 0;
  int64_t offset_ = 0;
};

}  // namespace baton::cpu
