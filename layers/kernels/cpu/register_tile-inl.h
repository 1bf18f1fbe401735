// The GEMM's micro-kernel. A [kTileRows, kPanel] tile of the result stays in registers, and each step of the
// depth adds the outer product of a column of a and a row of b to it. Every element is summed in order of
// depth, so its bits do not depend on which tile it falls in.

#if defined(BATON_CPU_REGISTER_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_REGISTER_TILE_INL_H
#undef BATON_CPU_REGISTER_TILE_INL_H
#else
#define BATON_CPU_REGISTER_TILE_INL_H
#endif

#include "layers/kernels/cpu/lookahead.h"
#include "layers/kernels/cpu/operands-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = kIsAvx512 || HWY_ARCH_ARM_A64 ? 4 : 2;  // 32 or 16 registers.
inline constexpr int64_t kPanel = kTileVectors * kLanes;                    // A tile's columns.
// The steps of depth between two prefetches, which take about a hundred cycles.
inline constexpr int64_t kLookaheadDepth = HWY_NATIVE_DOT_BF16 ? 4 : 32 / kTileVectors;

// c = start + a b, on operands that are already in the cache. The depth and the strides count words.
struct Block {
  int64_t rows = 0;
  int64_t columns = 0;  // Whole vectors.
  int64_t depth = 0;
  const float* a = nullptr;
  int64_t a_row = 0;
  int64_t a_depth = 1;
  const float* b = nullptr;
  int64_t b_depth = 0;
  int64_t b_panel = kPanel;  // From one panel of columns to the next.
  float* c = nullptr;
  int64_t c_row = 0;
  const float* start = nullptr;  // Null is zero.
  int64_t start_row = 0;
  Lookahead* lookahead = nullptr;  // Required, though it may be empty.
};

// sums += a column of a x a row of b
template <class Operands, int Rows, int Vectors>
HWY_INLINE void add_outer_product(const float* a, int64_t a_row, const float* b, Vector* sums) {
  Vector right[Vectors];
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) right[v] = load(b + v * kLanes);
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    sums[i] = Operands::multiply_add(splat(a[i / Vectors * a_row]), right[i % Vectors], sums[i]);
  }
}

template <class Operands, int Rows, int Vectors>
HWY_INLINE void multiply_tile(const Block& block, int64_t row, int64_t column) {
  const int64_t a_row = block.a_row, a_depth = block.a_depth, b_depth = block.b_depth;
  const float* a = block.a + row * a_row;
  const float* b = block.b + column / kPanel * block.b_panel + column % kPanel;
  Vector sums[Rows * Vectors];
#pragma GCC unroll 24
  for (Vector& sum : sums) sum = hn::Zero(kFloats);
  int64_t left = block.depth;
  for (; Rows == kTileRows && left >= kLookaheadDepth; left -= kLookaheadDepth) {
    block.lookahead->step();
#pragma GCC unroll 4
    for (int64_t k = 0; k < kLookaheadDepth; ++k, a += a_depth, b += b_depth) {
      add_outer_product<Operands, Rows, Vectors>(a, a_row, b, sums);
    }
  }
  for (; left > 0; --left, a += a_depth, b += b_depth)
    add_outer_product<Operands, Rows, Vectors>(a, a_row, b, sums);
  if (block.start) {
    const float* start = block.start + row * block.start_row + column;
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) {
      sums[i] += load(start + i / Vectors * block.start_row + i % Vectors * kLanes);
    }
  }
  const int64_t c_row = block.c_row;
  float* c = block.c + row * c_row + column;
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) store(sums[i], c + i / Vectors * c_row + i % Vectors * kLanes);
}

template <class Operands, int Rows, int Vectors = kTileVectors>
HWY_NOINLINE void multiply_strip(const Block& block, int64_t row, int64_t column = 0) {
  for (; column + Vectors * kLanes <= block.columns; column += Vectors * kLanes) {
    multiply_tile<Operands, Rows, Vectors>(block, row, column);
  }
  if constexpr (Vectors > 1) {
    if (column < block.columns) multiply_strip<Operands, Rows, Vectors / 2>(block, row, column);
  }
}

template <class Operands>
void multiply_block(const Block& block) {
  int64_t row = 0;
  // Eight rows go faster as four and four than as six and two.
  for (; block.rows - row >= kTileRows && block.rows - row != 8; row += kTileRows) {
    multiply_strip<Operands, kTileRows>(block, row);
  }
  for (; block.rows - row >= 4; row += 4) multiply_strip<Operands, 4>(block, row);
  for (; block.rows - row >= 2; row += 2) multiply_strip<Operands, 2>(block, row);
  if (row < block.rows) multiply_strip<Operands, 1>(block, row);
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
