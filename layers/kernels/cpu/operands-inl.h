// Packs the operands of a GEMM. The micro-kernel works on 32-bit words. A word holds one fp32 number or, on a
// CPU with a bf16 dot-product instruction, two bf16 numbers that are neighbours in depth (the dimension that
// is summed over). Either kind is stored and moved as a float.
//
// A source matrix is read in one of two directions:
//
//   along    its rows run along the depth, so the two numbers of a word are adjacent
//   across   its rows run across the depth, so the two numbers come from two consecutive rows

#if defined(BATON_CPU_OPERANDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_OPERANDS_INL_H
#undef BATON_CPU_OPERANDS_INL_H
#else
#define BATON_CPU_OPERANDS_INL_H
#endif

#include "layers/kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

struct Fp32Operands {
  static constexpr int64_t kNumbers = 1;
  static constexpr Dtype kDtype = Dtype::Fp32;  // The source may have any dtype, and is converted.

  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) { return hn::MulAdd(a, b, sum); }

  // Each reads a vector of words from a row, starting at number `i`, with zeros from `end` on. `below` is the
  // distance to the next row, or 0 if there is none.
  static HWY_INLINE Vector along(Array from, int64_t i, int64_t end) { return load(from, i, end); }
  template <class D>
  static HWY_INLINE hn::Vec<D> across(D d, Array from, int64_t i, int64_t end, int64_t /*below*/) {
    return load(from, i, end, d);
  }

  // Stores one vector of an even row and one of the next row as words across the depth. Rows of `to` are
  // `stride` words apart.
  static HWY_INLINE void store_across(Vector even, Vector odd, float* to, int64_t stride) {
    store(even, to);
    store(odd, to + stride);
  }
};

#if HWY_NATIVE_DOT_BF16
struct Bf16Operands {
  static constexpr int64_t kNumbers = 2;
  static constexpr Dtype kDtype = Dtype::Bf16;
  static constexpr hn::Repartition<hwy::bfloat16_t, Floats> kHalves{};
  static constexpr hn::Repartition<uint16_t, Floats> kShorts{};

  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
    Vector unused = sum;
    return hn::ReorderWidenMulAccumulate(kFloats, hn::BitCast(kHalves, a), hn::BitCast(kHalves, b), sum,
                                         unused);
  }

  static HWY_INLINE Vector along(Array from, int64_t i, int64_t end) {
    const uint16_t* first = static_cast<const uint16_t*>(from.data) + i;
    return hn::BitCast(
        kFloats, i + 2 * kLanes <= end ? hn::LoadU(kShorts, first) : hn::LoadN(kShorts, first, end - i));
  }

  template <class D>
  static HWY_INLINE hn::Vec<D> across(D d, Array from, int64_t i, int64_t end, int64_t below) {
    const hn::Rebind<uint16_t, D> shorts;
    const hn::RebindToUnsigned<D> words;
    const uint16_t* first = static_cast<const uint16_t*>(from.data) + i;
    const bool whole = i + int64_t{hn::MaxLanes(d)} <= end;
    const auto low =
        hn::PromoteTo(words, whole ? hn::LoadU(shorts, first) : hn::LoadN(shorts, first, end - i));
    if (below == 0) return hn::BitCast(d, low);
    const auto high = whole ? hn::LoadU(shorts, first + below) : hn::LoadN(shorts, first + below, end - i);
    return hn::BitCast(d, hn::Or(low, hn::ShiftLeft<16>(hn::PromoteTo(words, high))));
  }

  static HWY_INLINE void store_across(Vector even, Vector odd, float* to, int64_t /*stride*/) {
    const auto lane = hn::Iota(kShorts, 0);
    const auto source =
        hn::ShiftRight<1>(lane) + hn::And(lane, hn::Set(kShorts, 1)) * hn::Set(kShorts, kLanes);
    const auto both = hn::BitCast(kShorts, hn::OrderedDemote2To(kHalves, even, odd));
    store(hn::BitCast(kFloats, hn::TableLookupLanes(both, hn::IndicesFromVec(kShorts, source))), to);
  }
};
#else
using Bf16Operands = Fp32Operands;  // bf16 is widened as it is packed.
#endif

template <class Operands>
constexpr int64_t words_in(int64_t numbers) {
  return divide_up(numbers, Operands::kNumbers);
}

// All of the following read a row-major matrix.

// Copies [rows, depth] to [rows, words].
template <class Operands>
HWY_NOINLINE void copy_along(Matrix from, int64_t rows, int64_t depth, float* to, int64_t stride) {
  const int64_t words = words_in<Operands>(depth);
  for (int64_t row = 0; row < rows; ++row, to += stride) {
    const Array source = from.at(row, 0);
    for (int64_t i = 0; i < words; i += kLanes) {
      const Vector v = Operands::along(source, i * Operands::kNumbers, depth);
      i + kLanes <= words ? store(v, to + i) : hn::StoreN(v, kFloats, to + i, words - i);
    }
  }
}

// Copies [depth, columns] to [words, whole vectors].
template <class Operands>
HWY_NOINLINE void copy_across(Matrix from, int64_t depth, int64_t columns, float* to, int64_t stride) {
  for (int64_t k = 0; k < depth; k += Operands::kNumbers, to += stride) {
    const Array source = from.at(k, 0);
    const int64_t below = k + 1 < depth ? from.row_stride : 0;
    for (int64_t i = 0; i < columns; i += kLanes)
      store(Operands::across(kFloats, source, i, columns, below), to + i);
  }
}

// Cuts [depth, columns] into pieces of `Step` columns, and writes them as [piece, words, Width]. Rows have
// `readable` columns in all, and a vector's lanes past those are zero.
template <class Operands, int64_t Step, int64_t Width>
HWY_NOINLINE void pack_across(Matrix from, int64_t depth, int64_t columns, int64_t readable, float* to) {
  constexpr int64_t kRun = 8;  // Rows of words that are read side by side.
  const hn::CappedTag<float, Width> d;
  constexpr int64_t kCount = hn::MaxLanes(d), kNumbers = Operands::kNumbers;
  const int64_t words = words_in<Operands>(depth), stride = from.row_stride;
  for (int64_t first = 0; first < words; first += kRun) {
    const int64_t rows = std::min(kRun * kNumbers, depth - first * kNumbers);
    const Array source = from.at(first * kNumbers, 0);
    const bool plain = rows == kRun * kNumbers && source.dtype == Operands::kDtype && stride != 0;
    for (int64_t column = 0; column < columns; column += Step) {
      float* target = to + (column / Step * words + first) * Width;
      if (plain && column + Width <= readable) {
#pragma GCC unroll 32
        for (int64_t i = 0; i < kRun * Width; i += kCount) {
          const int64_t at = i / Width * kNumbers * stride + column + i % Width;
          hn::StoreU(Operands::across(d, {source.data, Operands::kDtype}, at, at + kCount, stride), d,
                     target + i);
        }
        continue;
      }
      for (int64_t i = 0; i < std::min(Width, columns - column); i += kCount) {
        for (int64_t row = 0; row < rows; row += kNumbers) {
          const int64_t at = row * stride;
          hn::StoreU(Operands::across(d, source, at + column + i, at + readable, row + 1 < rows ? stride : 0),
                     d, target + row / kNumbers * Width + i);
        }
      }
    }
  }
}

// Transposes kLanes x kLanes words in log2(kLanes) rounds. Each round interleaves the first half of the rows
// with the second half.
HWY_INLINE void transpose_square(Array from, int64_t from_stride, Array to, int64_t to_stride) {
  Vector rows[kLanes], mixed[kLanes];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) rows[i] = load_whole(kFloats, from, i * from_stride);
#pragma GCC unroll 4
  for (int64_t bit = 1; bit < kLanes; bit *= 2) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = hn::InterleaveWholeLower(kFloats, rows[i], rows[i + kLanes / 2]);
      mixed[2 * i + 1] = hn::InterleaveWholeUpper(kFloats, rows[i], rows[i + kLanes / 2]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) store_whole(kFloats, rows[i], to, i * to_stride);
}

HWY_NOINLINE inline void transpose_squares(Matrix from, int64_t rows, int64_t columns, Matrix to) {
  const bool plain = from.first.dtype == Dtype::Fp32 && to.first.dtype == Dtype::Fp32;
  for (int64_t row = 0; row < rows; row += kLanes) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      const Array source = from.at(row, column), target = to.at(column, row);
      plain ? transpose_square({source.data}, from.row_stride, {target.data}, to.row_stride)
            : transpose_square(source, from.row_stride, target, to.row_stride);
    }
  }
}

// Whether a matrix's rows of `depth` numbers can be read as words in place, without packing.
template <class Operands>
bool holds_words(Matrix matrix, int64_t depth) {
  return matrix.first.dtype == Operands::kDtype && depth % Operands::kNumbers == 0 &&
         matrix.row_stride % Operands::kNumbers == 0 &&
         reinterpret_cast<uintptr_t>(matrix.first.data) % sizeof(float) == 0;
}

// Copies [rows, depth] to [words, rows]. Only with Fp32Operands may `to` have another dtype than fp32.
template <class Operands = Fp32Operands>
HWY_NOINLINE void transpose(Matrix from, int64_t rows, int64_t depth, Matrix to) {
  constexpr int64_t kNumbers = Operands::kNumbers;
  const bool in_place = kNumbers == 1 || holds_words<Operands>(from, depth);
  const int64_t words = words_in<Operands>(depth);
  const int64_t whole_rows = rows / kLanes * kLanes, whole_words = in_place ? words / kLanes * kLanes : 0;
  transpose_squares(kNumbers == 1 ? from : Matrix{{from.first.data}, from.row_stride / kNumbers}, whole_rows,
                    whole_words, to);

  for (int64_t row = 0; row < rows; row += kLanes) {
    for (int64_t word = row < whole_rows ? whole_words : 0; word < words; word += kLanes) {
      HWY_ALIGN float edge[kLanes * kLanes] = {};
      const Matrix square = matrix_of(edge, kLanes);
      const int64_t height = std::min(kLanes, rows - row), k = word * kNumbers;
      copy_along<Operands>(from.from(row, k), height, std::min(kLanes * kNumbers, depth - k), edge, kLanes);
      transpose_squares(square, kLanes, kLanes, square);
      copy_rows(square, std::min(kLanes, words - word), height, to.from(word, row));
    }
  }
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
