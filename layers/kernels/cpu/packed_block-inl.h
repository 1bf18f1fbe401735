// One thread's GEMM, blocked and packed as in GotoBLAS and BLIS (Goto and van de Geijn, 2008; Van Zee and van
// de Geijn, 2015). For c [rows, columns] = a [rows, depth] x b [depth, columns]:
//
//   for each kBlockColumns columns of b                                       (BLIS's NC)
//     for each kBlockDepth of the depth: pack that block of b                 (KC)
//       for each band of kBandRows rows of a: pack it, if it needs packing    (MC)
//         for each strip of kTileRows rows in the band                        (MR)
//           for each panel of kPanel columns: run the micro-kernel            (NR)
//
// Packing puts the numbers in the order in which the micro-kernel (register_tile-inl.h) reads them. Here it
// is the block of b that stays in the second-level cache, while strips of a pass over it. operands-inl.h
// explains the words in which both are packed.

#if defined(BATON_CPU_PACKED_BLOCK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_PACKED_BLOCK_INL_H
#undef BATON_CPU_PACKED_BLOCK_INL_H
#else
#define BATON_CPU_PACKED_BLOCK_INL_H
#endif

#include "layers/kernels/cpu/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

// Each sum is grouped in blocks of this depth, so it is the only size here that the bits depend on.
inline constexpr int64_t kBlockWords = 256;
inline constexpr int64_t kBlockColumns = 256;
inline constexpr int64_t kBandRows = 8 * kTileRows;  // The rows of a that are packed at a time.
inline constexpr int64_t kPackedStrip = 8;           // `kTileRows`, rounded up to a vector.
// The rows of a 16-bit result that are kept in fp32 between blocks of the depth.
inline constexpr int64_t kStagedRows = 512;

template <class Operands>
inline constexpr int64_t kBlockDepth = kBlockWords * Operands::kNumbers;

// Packs b [depth, columns] as [panels, words, kPanel].
template <class Operands>
void pack_block(Matrix b, int64_t depth, int64_t columns, float* packed_b) {
  if (b.column_stride == 1)
    return pack_across<Operands, kPanel, kPanel>(b, depth, columns, columns, packed_b);
  const int64_t words = words_in<Operands>(depth);
  if (columns % kLanes != 0) std::fill_n(packed_b + columns / kPanel * kPanel * words, kPanel * words, 0.f);
  for (int64_t column = 0; column < columns; column += kPanel) {
    transpose<Operands>(b.from(0, column).transposed(), std::min(kPanel, columns - column), depth,
                        matrix_of(packed_b + column * words, kPanel));
  }
}

// The floats that are enough to pack all of b, which is done once if many products share it.
inline int64_t packed_size(int64_t depth, int64_t columns) { return depth * round_up(columns, kPanel); }

template <class Operands>
int64_t block_offset(int64_t depth, int64_t columns, int64_t k, int64_t column) {
  return packed_size(words_in<Operands>(depth), column) +
         packed_size(words_in<Operands>(k), std::min(kBlockColumns, columns - column));
}

// Points `strip` at the first strip of a band of a. If the band cannot be read in place, it is packed into
// `band` first. Returns the distance in words from one strip to the next.
template <class Operands>
int64_t take_band(Matrix a, int64_t rows, int64_t readable, int64_t depth, float* band, Block& strip) {
  strip.a = band;
  if (a.column_stride != 1) {
    pack_across<Operands, kTileRows, kPackedStrip>(a.transposed(), depth, rows, readable, band);
    strip.a_row = 1;
    strip.a_depth = kPackedStrip;
    return strip.depth * kPackedStrip;
  }
  if (holds_words<Operands>(a, depth)) {
    strip.a = a.first.floats();
    strip.a_row = a.row_stride / Operands::kNumbers;
  } else {
    copy_along<Operands>(a, rows, depth, band, kBlockWords);
    strip.a_row = kBlockWords;
  }
  return kTileRows * strip.a_row;
}

// BLIS's macro-kernel: c = start + a b, where b is one packed block. `start` is null for zero.
// `then` is memory that the caller will need next, and is prefetched.
template <class Operands>
HWY_NOINLINE void multiply_packed(const Product& p, const float* packed_b, Matrix start, const Region& then) {
  alignas(64) float band[kBandRows / kTileRows * kBlockWords * kPackedStrip];
  // A strip of c goes through this buffer if it must be rounded, or if its rows end within a vector.
  alignas(64) float c_buffer[kTileRows * kBlockColumns];
  const bool ragged = p.columns % kLanes != 0, direct = !ragged && p.c.first.dtype == Dtype::Fp32;
  const bool copies_start = ragged || start.first.dtype != Dtype::Fp32;
  if (ragged) std::ranges::fill(c_buffer, 0.f);

  Lookahead lookahead;
  const int64_t words = words_in<Operands>(p.depth);
  Block strip{.columns = round_up(p.columns, kLanes),
              .depth = words,
              .b = packed_b,
              .b_depth = kPanel,
              .b_panel = words * kPanel,
              .c_row = direct ? p.c.row_stride : kBlockColumns,
              .start_row = copies_start ? kBlockColumns : start.row_stride,
              .lookahead = &lookahead};
  const int64_t then_runs = divide_up(then.runs, std::max<int64_t>(p.rows / kTileRows, 1));
  for (int64_t first = 0; first < p.rows; first += kBandRows) {
    const int64_t end = std::min(first + kBandRows, p.rows);
    const Region next_band = region_of(p.a.from(end, 0), std::min(kBandRows, p.rows - end), p.depth);
    const int64_t band_runs = divide_up(next_band.runs, kBandRows / kTileRows);
    const int64_t step =
        take_band<Operands>(p.a.from(first, 0), end - first, p.rows - first, p.depth, band, strip);
    for (int64_t row = first; row < end; row += kTileRows, strip.a += step) {
      strip.rows = std::min<int64_t>(kTileRows, end - row);
      strip.c = direct ? p.c.at(row, 0).floats() : c_buffer;
      strip.start = start.at(row, 0).floats();
      if (copies_start && strip.start) {
        copy_rows(start.from(row, 0), strip.rows, p.columns, matrix_of(c_buffer, kBlockColumns));
        strip.start = c_buffer;
      }
      const int64_t next = row + strip.rows;
      lookahead.clear();
      lookahead.add(region_of(p.c.from(next, 0), std::min<int64_t>(kTileRows, p.rows - next), p.columns));
      lookahead.add(next_band.part((row - first) / kTileRows, band_runs));
      lookahead.add(then.part(row / kTileRows, then_runs));
      multiply_block<Operands>(strip);
      if (!direct) copy_rows(matrix_of(c_buffer, kBlockColumns), strip.rows, p.columns, p.c.from(row, 0));
    }
  }
}

inline Product part_of(const Product& p, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  return {std::min(rows, p.rows - row),
          std::min(columns, p.columns - column),
          p.depth,
          p.a.from(row, 0),
          p.b.from(0, column),
          p.c.from(row, column),
          p.bias + column,
          p.accumulate};
}

template <class Operands>
Region block_at(const Product& p, int64_t k, int64_t column) {
  return region_of(p.b.from(k, column), std::min(kBlockDepth<Operands>, p.depth - k),
                   std::min(kBlockColumns, p.columns - column));
}

// A product of any size, one block of b at a time. `packed` holds all of b already packed, or is null.
template <class Operands>
HWY_NOINLINE void multiply_blocked(const Product& p, const Region& then, const float* packed) {
  constexpr int64_t kDepth = kBlockDepth<Operands>;
  alignas(64) float packed_b[kBlockWords * kBlockColumns], staged[kStagedRows * kBlockColumns],
      bias[kBlockColumns];
  const bool stages = p.c.first.dtype != Dtype::Fp32 && p.depth > kDepth;
  const int64_t rows = stages ? kStagedRows : p.rows;
  for (int64_t row = 0; row < p.rows; row += rows) {
    for (int64_t column = 0; column < p.columns; column += kBlockColumns) {
      const Product whole = part_of(p, row, rows, column, kBlockColumns);
      const Matrix sums = stages ? matrix_of(staged, kBlockColumns) : whole.c;
      if (p.bias) copy_rows({whole.bias}, 1, whole.columns, {{bias}});
      const Matrix start = p.accumulate ? whole.c : matrix_of(p.bias ? bias : nullptr, 0);
      for (int64_t k = 0; k == 0 || k < p.depth; k += kDepth) {
        const bool last = k + kDepth >= p.depth;
        const Product part{whole.rows,         whole.columns,      std::min(kDepth, p.depth - k),
                           whole.a.from(0, k), whole.b.from(k, 0), last ? whole.c : sums};
        if (!packed) pack_block<Operands>(part.b, part.depth, part.columns, packed_b);
        const Region next = last ? block_at<Operands>(p, 0, column + kBlockColumns)
                                 : block_at<Operands>(p, k + kDepth, column);
        multiply_packed<Operands>(
            part, packed ? packed + block_offset<Operands>(p.depth, p.columns, k, column) : packed_b,
            k == 0 ? start : sums, next.runs == 0 ? then : (packed ? Region() : next));
      }
    }
  }
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
