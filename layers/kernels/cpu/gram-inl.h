// The Gram matrix, y = scale x x^T + shift I, like BLAS's syrk. A task computes one square tile on or below
// the diagonal, and stores it on both sides. A large matrix therefore costs about half of a general product.

#if defined(BATON_CPU_GRAM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_GRAM_INL_H
#undef BATON_CPU_GRAM_INL_H
#else
#define BATON_CPU_GRAM_INL_H
#endif

#include "layers/kernels/cpu/matmul-inl.h"
#include "layers/kernels/cpu/routines.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

// Small tiles repeat less along the diagonal, and large ones pack less. The number of threads has no say,
// because oneDNN's bits may depend on the shape.
inline int64_t gram_tile(int64_t size) { return size <= 512 ? 64 : (size <= 2048 ? 128 : kBlockColumns); }

inline void gram(const Gram& g) {
  const int64_t tile = gram_tile(g.size), tiles = divide_up(g.size, tile);
  const Matrix y{g.y, g.size};
  parallel_for(tiles * tiles, [&](int64_t task) HWY_ATTR {
    const int64_t row = task / tiles * tile, column = task % tiles * tile;
    if (column > row) return;
    const int64_t rows = std::min(tile, g.size - row), columns = std::min(tile, g.size - column);
    alignas(64) float buffer[kBlockColumns * kBlockColumns];
    const Matrix sums = matrix_of(buffer, columns);
    multiply_here({rows, columns, g.depth, g.x.from(row, 0), g.x.from(column, 0).transposed(), sums},
                  Region());

    const Vector scale = splat(g.scale);
    for (int64_t i = 0, count = rows * columns; i < count; i += kLanes)
      store(load(sums.first, i, count) * scale, sums.first, i, count);
    if (row == column) {
      for (int64_t i = 0; i < rows; ++i) buffer[i * columns + i] += g.shift;
    } else {
      transpose(sums, rows, columns, y.from(column, row));
    }
    copy_rows(sums, rows, columns, y.from(row, column));
  });
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
