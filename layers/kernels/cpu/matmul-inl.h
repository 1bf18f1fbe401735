// Matrix products of any size and dtype: whose code computes them, and how threads share them.

#if defined(BATON_CPU_MATMUL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_MATMUL_INL_H
#undef BATON_CPU_MATMUL_INL_H
#else
#define BATON_CPU_MATMUL_INL_H
#endif

#include <numeric>

#include "layers/kernels/cpu/onednn.h"
#include "layers/kernels/cpu/parallel.h"
#include "layers/kernels/cpu/packed_block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

inline bool is_bf16(const Product& p) {
  return p.a.first.dtype == Dtype::Bf16 && p.b.first.dtype == Dtype::Bf16;
}

// Where the CPU has bf16 instructions that these routines lack, such as AMX.
inline bool bf16_goes_to_onednn() { return Bf16Operands::kNumbers == 1 && kIsAvx512 && onednn::has_bf16(); }

// Computes a product on the calling thread. `then` is memory that the caller will need next, and `packed` is
// null or from `pack_blocks`.
inline void multiply_here(const Product& p, const Region& then, const float* packed = nullptr) {
  if (!is_bf16(p)) return multiply_all_packed<Fp32Operands>(p, then, packed);
  if (!bf16_goes_to_onednn() || !onednn::multiply(p)) multiply_all_packed<Bf16Operands>(p, then, packed);
}

template <class Operands>
const float* pack_blocks_as(Matrix b, int64_t depth, int64_t columns, float* packed) {
  const int64_t layers = divide_up(depth, kBlockDepth<Operands>);
  parallel_for(layers * divide_up(columns, kBlockColumns), [&](int64_t task) HWY_ATTR {
    const int64_t k = task % layers * kBlockDepth<Operands>, column = task / layers * kBlockColumns;
    pack_block<Operands>(b.from(k, column), std::min(kBlockDepth<Operands>, depth - k),
                     std::min(kBlockColumns, columns - column),
                     packed + block_offset<Operands>(depth, columns, k, column));
  });
  return packed;
}

// Packs a b for many products with an a of its own dtype. Returns `packed`, or null if they would not use it.
inline const float* pack_blocks(Matrix b, int64_t depth, int64_t columns, float* packed) {
  if (b.first.dtype != Dtype::Bf16) return pack_blocks_as<Fp32Operands>(b, depth, columns, packed);
  return bf16_goes_to_onednn() ? nullptr : pack_blocks_as<Bf16Operands>(b, depth, columns, packed);
}

// The size of each task's part of a result.
struct Cut {
  int64_t rows;
  int64_t columns;
};

// Each cut through the rows packs b again, so this makes just enough to give every thread an equal share.
inline Cut cut_for_threads(const Product& p, int64_t threads) {
  const int64_t columns = round_up(divide_up(p.columns, divide_up(p.columns, kBlockColumns)), kPanel);
  const int64_t column_parts = divide_up(p.columns, columns);
  const int64_t row_parts = column_parts >= 8 * threads ? 1 : threads / std::gcd(threads, column_parts);
  return {std::max(kBandRows, divide_up(p.rows, row_parts)), columns};
}

// oneDNN's bits may depend on the shape that it is given. So this cut ignores the threads, and gives all
// parts the same rows, in whole blocks of AMX. It packs b for each part, so parts are tall.
inline Cut cut_for_onednn(const Product& p) {
  constexpr int64_t kAmxRows = 32, kTallest = 512, kNarrowest = 64, kEnoughTasks = 8, kSmallest = 128 * 128;
  Cut cut{p.rows, kBlockColumns};
  const auto rows_halve = [&] { return cut.rows % (2 * kAmxRows) == 0; };
  while (cut.rows > kTallest && rows_halve()) cut.rows /= 2;
  while (p.rows / cut.rows * divide_up(p.columns, cut.columns) < kEnoughTasks &&
         cut.rows * cut.columns > kSmallest) {
    if (cut.rows > 2 * cut.columns && rows_halve()) {
      cut.rows /= 2;
    } else if (cut.columns > kNarrowest) {
      cut.columns /= 2;
    } else {
      break;
    }
  }
  return cut;
}

inline void multiply(const Product& p) {
  if (p.rows == 0 || p.columns == 0) return;
  const int64_t threads = thread_count();
  const Cut cut = is_bf16(p) && bf16_goes_to_onednn() ? cut_for_onednn(p) : cut_for_threads(p, threads);
  const int64_t column_parts = divide_up(p.columns, cut.columns);
  const int64_t tasks = divide_up(p.rows, cut.rows) * column_parts;
  // NOLINTNEXTLINE(misc-redundant-expression): they are one type where the CPU has no bf16 products.
  const auto first_block = is_bf16(p) ? block_at<Bf16Operands> : block_at<Fp32Operands>;
  parallel_for(tasks, [&](int64_t task) HWY_ATTR {
    const int64_t likely_next = task + threads;
    multiply_here(
        part_of(p, task / column_parts * cut.rows, cut.rows, task % column_parts * cut.columns, cut.columns),
        likely_next < tasks ? first_block(p, 0, likely_next % column_parts * cut.columns) : Region());
  });
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
