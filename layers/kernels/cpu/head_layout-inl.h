// How the fused cross-entropy divides its work, and what it keeps in scratch. The rows are taken in chunks.
// The vocabulary is cut into tiles, and a section is a run of tiles. Each section sums its own part of dx, so
// neither threads nor pipeline stages can change the order of a sum.

#if defined(BATON_CPU_HEAD_LAYOUT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_HEAD_LAYOUT_INL_H
#undef BATON_CPU_HEAD_LAYOUT_INL_H
#else
#define BATON_CPU_HEAD_LAYOUT_INL_H
#endif

#include <baton/spec.h>

#include "layers/kernels/cpu/matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

inline constexpr int64_t kChunkRows = 256;
inline constexpr int64_t kShortChunkRows = 64;  // Any fewer could not hide the pass over w and dw.
inline constexpr int64_t kTileTokens = 240;
inline constexpr int64_t kMostSections = 24;

struct VocabularyTiles {
  explicit VocabularyTiles(int64_t tokens)
      : vocabulary(tokens),
        tile_tokens(std::min(kTileTokens, round_up(divide_up(tokens, 2), 16))),
        tiles(divide_up(tokens, tile_tokens)),
        sections(std::min(kMostSections, tiles)) {}

  IndexRange tiles_of(IndexRange run) const {
    return {run.begin * tiles / sections, run.end * tiles / sections};
  }
  IndexRange tokens_of(IndexRange run) const {
    return {run.begin * tile_tokens, std::min(run.end * tile_tokens, vocabulary)};
  }

  int64_t vocabulary, tile_tokens, tiles, sections;
};

// What is known so far of the softmax of each row of a chunk. Stages that divide the vocabulary pass it on.
struct SoftmaxRows {
  float offset[kChunkRows] = {};
  float peak[kChunkRows] = {};
  float total[kChunkRows] = {};
  float target_logit[kChunkRows] = {};
  float factor[kChunkRows] = {};     // loss_weight / total, or zero for a row that does not count.
  float at_target[kChunkRows] = {};  // e at the target, less the total.
};
inline constexpr int64_t kSoftmaxFloats = sizeof(SoftmaxRows) / sizeof(float);

inline int64_t chunk_rows(int64_t rows, int64_t sequence_size) {
  const int64_t most = std::max(kChunkRows / sequence_size, kShortChunkRows);
  return round_up(divide_up(rows, std::max<int64_t>(divide_up(rows, most), 1)), 16);
}

// Where things lie in scratch, in floats, for a call that works on `own` sections.
struct ChunkLayout : VocabularyTiles {
  ChunkLayout(int64_t all_rows, int64_t sequence_size, int64_t hidden, int64_t tokens, IndexRange own,
              Dtype compute)
      : VocabularyTiles(tokens),
        dtype(compute == Dtype::Bf16 ? Dtype::Bf16 : Dtype::Fp32),
        rows(chunk_rows(all_rows, sequence_size)),
        peaks(round_up(tokens_of(tiles_of(own)).size(), 2) * rows * bytes_of(dtype) / int64_t{sizeof(float)}),
        totals(peaks + tiles * rows),
        scaled_x(totals + tiles * rows),
        packed(scaled_x + rows * hidden),
        dx_parts(packed + std::max(packed_size(hidden, rows), packed_size(rows, hidden))),
        size(dx_parts + own.size() * rows * hidden) {}

  Dtype dtype;  // Of e and the scaled x. bf16 instructions need both operands in bf16; fp16 lacks the range.
  int64_t rows;
  // e comes first, as [own tokens, rows].
  int64_t peaks, totals;  // [tiles, rows]
  int64_t scaled_x;       // [rows, hidden]; in the first pass, x^T
  int64_t packed;         // The same, as `pack_blocks` leaves it
  int64_t dx_parts;       // [own sections, rows, hidden]
  int64_t size;
};

inline int64_t head_loss_sections(int64_t vocabulary) { return VocabularyTiles(vocabulary).sections; }

inline int64_t head_loss_scratch(int64_t rows, int64_t sequence_size, int64_t hidden, int64_t vocabulary,
                                 IndexRange sections, Dtype dtype) {
  return ChunkLayout(rows, sequence_size, hidden, vocabulary, sections, dtype).size;
}

inline int64_t head_loss_softmax_size(int64_t rows, int64_t sequence_size) {
  return rows == 0 ? 0 : divide_up(rows, chunk_rows(rows, sequence_size)) * kSoftmaxFloats;
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
