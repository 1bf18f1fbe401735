// The top of the GEMM, c [rows, columns] = a [rows, depth] x b [depth, columns]. It divides c into
// rectangles, one for each task, and gives each to packed_block-inl.h or to oneDNN. The depth is never
// divided among threads, so the order of each sum does not depend on how many there are.

#if defined(BATON_CPU_MATMUL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_MATMUL_INL_H
#undef BATON_CPU_MATMUL_INL_H
#else
#define BATON_CPU_MATMUL_INL_H
#endif

#include <numeric>

#include "layers/kernels/cpu/onednn.h"
#include "layers/kernels/cpu/packed_block-inl.h"
#include "layers/kernels/cpu/parallel.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

inline bool is_bf16(const Product& p) {
  return p.a.first.dtype == Dtype::Bf16 && p.b.first.dtype == Dtype::Bf16;
}

// True if the CPU has bf16 instructions that these routines do not use but oneDNN does, such as AMX.
inline bool bf16_goes_to_onednn() { return Bf16Operands::kNumbers == 1 && kIsAvx512 && onednn::has_bf16(); }

// Computes a product on the calling thread. `then` is memory that the caller will need next, and `packed` is
// null or from `pack_blocks`.
inline void multiply_here(const Product& p, const Region& then, const float* packed = nullptr) {
  if (!is_bf16(p)) return multiply_blocked<Fp32Operands>(p, then, packed);
  if (!bf16_goes_to_onednn() || !onednn::multiply(p)) multiply_blocked<Bf16Operands>(p, then, packed);
}

template <class Operands>
const float* pack_blocks_as(Matrix b, int64_t depth, int64_t columns, float* packed) {
  const int64_t depth_blocks = divide_up(depth, kBlockDepth<Operands>);
  parallel_for(depth_blocks * divide_up(columns, kBlockColumns), [&](int64_t task) HWY_ATTR {
    const int64_t k = task % depth_blocks * kBlockDepth<Operands>,
                  column = task / depth_blocks * kBlockColumns;
    pack_block<Operands>(b.from(k, column), std::min(kBlockDepth<Operands>, depth - k),
                         std::min(kBlockColumns, columns - column),
                         packed + block_offset<Operands>(depth, columns, k, column));
  });
  return packed;
}

// Packs `b` once, for many products whose `a` has the same dtype. Returns `packed`, or null if those products
// will go to oneDNN, which does its own packing.
inline const float* pack_blocks(Matrix b, int64_t depth, int64_t columns, float* packed) {
  if (b.first.dtype != Dtype::Bf16) return pack_blocks_as<Fp32Operands>(b, depth, columns, packed);
  return bf16_goes_to_onednn() ? nullptr : pack_blocks_as<Bf16Operands>(b, depth, columns, packed);
}

// The size of the rectangle of c that one task computes.
struct TaskSize {
  int64_t rows;
  int64_t columns;
};

// Every split of the rows makes another task pack the same part of b. So the rows are split only as far as it
// takes to give every thread an equal share.
inline TaskSize task_size_for_threads(const Product& p, int64_t threads) {
  const int64_t columns = round_up(divide_up(p.columns, divide_up(p.columns, kBlockColumns)), kPanel);
  const int64_t column_parts = divide_up(p.columns, columns);
  const int64_t row_parts = column_parts >= 8 * threads ? 1 : threads / std::gcd(threads, column_parts);
  return {std::max(kBandRows, divide_up(p.rows, row_parts)), columns};
}

// oneDNN's bits may depend on the shape that it is given. So this size ignores the number of threads, and the
// rows are halved only into equal multiples of AMX's 32. oneDNN packs b again for each task, so tasks are
// kept tall.
inline TaskSize task_size_for_onednn(const Product& p) {
  constexpr int64_t kAmxRows = 32, kTallest = 512, kNarrowest = 64, kEnoughTasks = 8, kSmallest = 128 * 128;
  TaskSize size{p.rows, kBlockColumns};
  const auto rows_halve = [&] { return size.rows % (2 * kAmxRows) == 0; };
  while (size.rows > kTallest && rows_halve()) size.rows /= 2;
  while (p.rows / size.rows * divide_up(p.columns, size.columns) < kEnoughTasks &&
         size.rows * size.columns > kSmallest) {
    if (size.rows > 2 * size.columns && rows_halve()) {
      size.rows /= 2;
    } else if (size.columns > kNarrowest) {
      size.columns /= 2;
    } else {
      break;
    }
  }
  return size;
}

inline void multiply(const Product& p) {
  if (p.rows == 0 || p.columns == 0) return;
  const int64_t threads = thread_count();
  const TaskSize size =
      is_bf16(p) && bf16_goes_to_onednn() ? task_size_for_onednn(p) : task_size_for_threads(p, threads);
  const int64_t column_parts = divide_up(p.columns, size.columns);
  const int64_t tasks = divide_up(p.rows, size.rows) * column_parts;
  // NOLINTNEXTLINE(misc-redundant-expression): they are one type where the CPU has no bf16 products.
  const auto first_block = is_bf16(p) ? block_at<Bf16Operands> : block_at<Fp32Operands>;
  parallel_for(tasks, [&](int64_t task) HWY_ATTR {
    const int64_t likely_next = task + threads;
    multiply_here(
        part_of(p, task / column_parts * size.rows, size.rows, task % column_parts * size.columns,
                size.columns),
        likely_next < tasks ? first_block(p, 0, likely_next % column_parts * size.columns) : Region());
  });
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
