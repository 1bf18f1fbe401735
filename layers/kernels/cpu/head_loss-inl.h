// The output projection fused with cross-entropy, for a chunk of rows at a time, in two passes over
// tiles of the vocabulary. The first leaves exp(logit - the tile's peak). Once all peaks and totals are
// known, the second scales a tile into the logits' gradient and multiplies it twice while it is in the
// cache. So a logit is computed once, exponentiated once, and makes one trip through memory. Tiles are
// [tokens, rows], a row to a lane.

#if defined(BATON_CPU_HEAD_LOSS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_HEAD_LOSS_INL_H
#undef BATON_CPU_HEAD_LOSS_INL_H
#else
#define BATON_CPU_HEAD_LOSS_INL_H
#endif

#include <cmath>
#include <limits>

#include "layers/kernels/cpu/matmul-inl.h"
#include "layers/kernels/cpu/routines.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

inline constexpr int64_t kChunkRows = 256;
inline constexpr int64_t kTileTokens = 240;
inline constexpr int64_t kTileGroups =
    24;  // Each sums its own part of dx, so threads cannot change the order.

// Where things lie in scratch, in floats.
struct ChunkLayout {
  ChunkLayout(int64_t all_rows, int64_t hidden, int64_t vocabulary)
      : rows(round_up(divide_up(all_rows, std::max<int64_t>(divide_up(all_rows, kChunkRows), 1)), 16)),
        tile_tokens(std::min(kTileTokens, round_up(divide_up(vocabulary, 2), 16))),
        tiles(divide_up(vocabulary, tile_tokens)),
        groups(std::min(kTileGroups, tiles)),
        peaks(vocabulary * rows),
        totals(peaks + tiles * rows),
        x_columns(totals + tiles * rows),
        packed_columns(x_columns + hidden * rows),
        packed_rows(packed_columns + packed_size(hidden, rows)),
        dx_parts(packed_rows + packed_size(rows, hidden)),
        size(dx_parts + groups * rows * hidden) {}

  int64_t rows, tile_tokens, tiles, groups;
  // The tiles, [vocabulary, rows], come first.
  int64_t peaks, totals;                // [tiles, rows]
  int64_t x_columns;                    // [hidden, rows], in x's dtype
  int64_t packed_columns, packed_rows;  // x^T and x, as `pack_slabs` leaves them
  int64_t dx_parts;                     // [groups, rows, hidden]
  int64_t size;
};

class HeadChunk {
 public:
  HeadChunk(const HeadLoss& head, const ChunkLayout& layout, int64_t first)
      : h_(head),
        layout_(layout),
        rows_(std::min(layout.rows, head.rows - first)),
        lanes_(round_up(rows_, kLanes)),
        x_{head.x + first * head.hidden, head.hidden},
        x_columns_{{head.scratch + layout.x_columns, head.x.dtype}, lanes_},
        dx_(head.dx + first * head.hidden),
        targets_(head.targets + first) {}

  double loss() {
    parallel_runs(h_.hidden, lanes_, [&](int64_t begin, int64_t end) HWY_ATTR {
      std::memset(x_columns_.at(begin, 0).data, 0, (end - begin) * lanes_ * bytes_of(h_.x.dtype));
      transpose(x_.from(0, begin), rows_, end - begin, x_columns_.from(begin, 0));
    });
    pack_slabs(x_columns_, h_.hidden, lanes_, h_.scratch + layout_.packed_columns);
    parallel_for(layout_.tiles, [&](int64_t tile) HWY_ATTR { exponentiate(tile); });
    double sum = 0;
    parallel_for(1, [&](int64_t) HWY_ATTR { sum = join_tiles(); });
    return sum;
  }

  // After `loss`.
  void backward() const {
    pack_slabs(x_, rows_, h_.hidden, h_.scratch + layout_.packed_rows);
    parallel_for(layout_.groups, [&](int64_t group) HWY_ATTR {
      for (int64_t tile = group; tile < layout_.tiles; tile += layout_.groups) {
        differentiate(tile, dx_part(group), tile != group);
      }
    });
    parallel_runs(rows_ * h_.hidden, 1, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t i = begin; i < end; i += kLanes) {
        Vector sum = splat(0);
        for (int64_t group = 0; group < layout_.groups; ++group) sum += load({dx_part(group)}, i, end);
        store(sum, dx_, i, end);
      }
    });
  }

 private:
  struct Tile {
    int64_t first;  // Token.
    int64_t tokens;
    float* values;  // [tokens, lanes]
    float* peaks;   // [lanes]
    float* totals;
    Matrix w;

    bool holds(int64_t token) const { return token >= first && token < first + tokens; }
  };

  Tile tile_at(int64_t tile) const {
    const int64_t first = tile * layout_.tile_tokens;
    return {first,
            std::min(layout_.tile_tokens, h_.vocabulary - first),
            h_.scratch + first * lanes_,
            h_.scratch + layout_.peaks + tile * lanes_,
            h_.scratch + layout_.totals + tile * lanes_,
            Matrix{h_.w, h_.hidden}.from(first, 0)};
  }

  float* dx_part(int64_t group) const {
    return h_.scratch + layout_.dx_parts + group * layout_.rows * h_.hidden;
  }

  void exponentiate(int64_t tile) {
    const Tile t = tile_at(tile);
    const int64_t lanes = lanes_;
    multiply_here({t.tokens, lanes, h_.hidden, t.w, x_columns_, matrix_of(t.values, lanes)}, {},
                  h_.scratch + layout_.packed_columns);
    if (h_.bias) {
      float bias[kTileTokens];
      copy_rows({h_.bias + t.first}, 1, t.tokens, {{bias}});
      for (int64_t token = 0; token < t.tokens; ++token) {
        float* values = t.values + token * lanes;
        for (int64_t i = 0; i < lanes; i += kLanes) store(load(values + i) + splat(bias[token]), values + i);
      }
    }
    for (int64_t row = 0; row < rows_; ++row) {
      if (t.holds(targets_[row])) target_logits_[row] = t.values[(targets_[row] - t.first) * lanes + row];
    }
    std::fill_n(t.peaks, lanes, std::numeric_limits<float>::lowest());
    std::fill_n(t.totals, lanes, 0.f);
    float* const end = t.values + t.tokens * lanes;
    for (const float* values = t.values; values < end; values += lanes) {
      for (int64_t i = 0; i < lanes; i += kLanes)
        store(hn::Max(load(t.peaks + i), load(values + i)), t.peaks + i);
    }
    for (float* values = t.values; values < end; values += lanes) {
      for (int64_t i = 0; i < lanes; i += kLanes) {
        const Vector weight = exponential(load(values + i) - load(t.peaks + i));
        store(weight, values + i);
        store(load(t.totals + i) + weight, t.totals + i);
      }
    }
  }

  // Finds each row's peak and total over the whole vocabulary, and returns the chunk's loss.
  double join_tiles() {
    const float* peaks = tile_at(0).peaks;
    const float* totals = tile_at(0).totals;
    const int64_t end = layout_.tiles * lanes_;
    for (int64_t lane = 0; lane < lanes_; lane += kLanes) {
      Vector peak = load(peaks + lane), total = splat(0);
      for (int64_t i = lane; i < end; i += lanes_) peak = hn::Max(peak, load(peaks + i));
      for (int64_t i = lane; i < end; i += lanes_) {
        total = hn::MulAdd(load(totals + i), exponential(load(peaks + i) - peak), total);
      }
      store(peak, peaks_ + lane);
      store(total, scales_ + lane);
    }
    double sum = 0;
    for (int64_t row = 0; row < lanes_; ++row) {
      const bool counts = row < rows_ && targets_[row] >= 0;
      const float total = scales_[row];
      if (counts) sum += std::log(double{total}) + (double{peaks_[row]} - target_logits_[row]);
      scales_[row] = counts ? h_.loss_weight / total : 0;
    }
    return sum;
  }

  void differentiate(int64_t tile, float* dx, bool accumulate) const {
    const Tile t = tile_at(tile);
    const int64_t lanes = lanes_;
    alignas(64) float scales[kChunkRows];
    for (int64_t i = 0; i < lanes; i += kLanes) {
      store(exponential(load(t.peaks + i) - load(peaks_ + i)) * load(scales_ + i), scales + i);
    }
    // bf16 instructions need both operands in bf16. In fp16, most of these gradients would underflow.
    alignas(64) float buffer[kTileTokens * kChunkRows];
    const Matrix dlogits{{buffer, h_.x.dtype == Dtype::Bf16 ? Dtype::Bf16 : Dtype::Fp32}, lanes};
    for (int64_t token = 0; token < t.tokens; ++token) {
      const float* values = t.values + token * lanes;
      Vector sum = splat(0);
      for (int64_t i = 0; i < lanes; i += kLanes) {
        const Vector gradient = load(values + i) * load(scales + i);
        store_whole(kFloats, gradient, dlogits.first, token * lanes + i);
        sum += gradient;
      }
      if (h_.dbias) h_.dbias[t.first + token] += sum_of(sum);
    }
    for (int64_t row = 0; row < rows_; ++row) {
      if (!t.holds(targets_[row])) continue;
      const int64_t i = (targets_[row] - t.first) * lanes + row;
      store(splat(t.values[i] * scales[row] - h_.loss_weight), dlogits.first, i, i + 1);
      if (h_.dbias) h_.dbias[targets_[row]] -= h_.loss_weight;
    }
    if (h_.dw) {
      const Matrix dw = matrix_of(h_.dw + t.first * h_.hidden, h_.hidden);
      multiply_here({t.tokens, h_.hidden, rows_, dlogits, x_, dw, {}, true},
                    region_of(t.w, t.tokens, std::min(h_.hidden, kSlabColumns)),
                    h_.scratch + layout_.packed_rows);
    }
    const Tile next = tile_at(std::min(tile + layout_.groups, layout_.tiles - 1));
    multiply_here(
        {rows_, h_.hidden, t.tokens, dlogits.transposed(), t.w, matrix_of(dx, h_.hidden), {}, accumulate},
        region_of(matrix_of(next.values, lanes), next.tokens, lanes));
  }

  const HeadLoss& h_;
  const ChunkLayout& layout_;
  int64_t rows_;
  int64_t lanes_;
  Matrix x_;
  Matrix x_columns_;
  Array dx_;
  const int64_t* targets_;
  float target_logits_[kChunkRows] = {};
  float peaks_[kChunkRows] = {};
  float scales_[kChunkRows] = {};  // loss_weight / total, or zero for a row that does not count.
};

inline int64_t head_loss_scratch(int64_t rows, int64_t hidden, int64_t vocabulary) {
  return ChunkLayout(rows, hidden, vocabulary).size;
}

inline double head_loss(const HeadLoss& head) {
  const ChunkLayout layout(head.rows, head.hidden, head.vocabulary);
  double loss = 0;
  for (int64_t first = 0; first < head.rows; first += layout.rows) {
    HeadChunk chunk(head, layout, first);
    loss += chunk.loss();
    if (head.dx) chunk.backward();
  }
  return loss;
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
