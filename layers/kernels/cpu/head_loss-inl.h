// The output projection fused with cross-entropy, for a chunk of rows at a time, in two passes over tiles of
// the vocabulary. The first leaves e = exp(logit - offset), as [vocabulary, rows], where a row's offset is
// its target's logit. The logits' gradient is e, less the row's total at the target, times a factor for each
// row. That factor goes onto x and dx, which are small, so the second pass is only two products. Thus a logit
// is computed once, exponentiated once, and makes one trip through memory.
//
// A soft cap's slope differs for each logit, so the first pass multiplies e by it, after adding e to the
// total. The z-loss multiplies the softmax but not the one-hot target, so it multiplies the row's factor and
// divides the total that is taken off at the target.
//
// Where pipeline stages divide the vocabulary, each goes on with the sums of the one before. The totals add
// up from the first tile to the last, and dx from the last section to the first, just as in a single call.

#if defined(BATON_CPU_HEAD_LOSS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_HEAD_LOSS_INL_H
#undef BATON_CPU_HEAD_LOSS_INL_H
#else
#define BATON_CPU_HEAD_LOSS_INL_H
#endif

#include <cmath>
#include <limits>

#include "layers/kernels/cpu/head_layout-inl.h"
#include "layers/kernels/cpu/routines.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

// The widest gap between a row's offset and its peak, which keeps e and 1 / e in range.
inline constexpr float kWidestGap = 40;

class HeadChunk {
 public:
  HeadChunk(const HeadLoss& head, const ChunkLayout& layout, int64_t first, SoftmaxRows& softmax)
      : h_(head),
        layout_(layout),
        softmax_(softmax),
        tiles_(layout.tiles_of(head.sections)),
        tokens_(layout.tokens_of(tiles_)),
        first_(first),
        rows_(std::min(layout.rows, head.rows - first)),
        lanes_(round_up(rows_, kLanes)),
        x_{head.x + first * head.hidden, head.hidden},
        w_{head.w, head.hidden},
        columns_{{head.scratch + layout.scaled_x, layout.dtype}, lanes_},
        targets_(head.targets + first) {
    parallel_runs(h_.hidden, lanes_, [&](int64_t begin, int64_t end) HWY_ATTR {
      std::memset(columns_.at(begin, 0).data, 0, (end - begin) * lanes_ * bytes_of(layout_.dtype));
      transpose(x_.from(0, begin), rows_, end - begin, columns_.from(begin, 0));
    });
    packed_columns_ = pack_blocks(columns_, h_.hidden, lanes_, h_.scratch + layout_.packed);
  }

  // Adds this call's tiles to the rows' peaks and totals.
  void sum() {
    if (tiles_.begin == 0) {
      std::ranges::fill(softmax_.peak, std::numeric_limits<float>::lowest());
      parallel_runs(rows_, h_.hidden, [&](int64_t begin, int64_t end) HWY_ATTR {
        for (int64_t row = begin; row < end; ++row) softmax_.offset[row] = estimate_target_logit(row);
      });
    }
    add_tiles(tiles_);
  }

  // After `sum` has reached the end of the vocabulary. If an offset moves, the totals start again, also for
  // the tiles of earlier stages.
  double loss() {
    if (move_far_offsets()) {
      std::ranges::fill(softmax_.total, 0.f);
      add_tiles({0, layout_.tiles});
    }
    double sum = 0;
    parallel_for(1, [&](int64_t) HWY_ATTR { sum = finish_rows(); });
    return sum;
  }

  // For a stage before the last, which has not kept e since it summed it.
  void recompute() { first_pass(tiles_); }

  // After `loss` or `recompute`.
  void backward() const {
    parallel_for(1, [&](int64_t) HWY_ATTR {
      for (int64_t row = 0; row < rows_; ++row) {
        if (owns(targets_[row]))
          store(splat(softmax_.at_target[row]), e_from(targets_[row]).at(0, row), 0, 1);
      }
    });
    const Matrix scaled_x{{h_.scratch + layout_.scaled_x, layout_.dtype}, h_.hidden};
    for_each_vector([&](int64_t row, int64_t i) HWY_ATTR {
      store(load(x_.at(row, 0), i, h_.hidden) * splat(softmax_.factor[row]), scaled_x.at(row, 0), i,
            h_.hidden);
    });
    const float* packed = pack_blocks(scaled_x, rows_, h_.hidden, h_.scratch + layout_.packed);
    parallel_for(h_.sections.size(), [&](int64_t part) HWY_ATTR {
      const IndexRange tiles = layout_.tiles_of({h_.sections.begin + part, h_.sections.begin + part + 1});
      for (int64_t tile = tiles.begin; tile < tiles.end; ++tile)
        differentiate(tile, scaled_x, packed, dx_part(part), /*accumulate=*/tile > tiles.begin);
    });
    add_dx_parts();
  }

 private:
  IndexRange tokens_in(int64_t tile) const { return layout_.tokens_of({tile, tile + 1}); }
  bool owns(int64_t token) const { return token >= tokens_.begin && token < tokens_.end; }
  Matrix e_from(int64_t token) const {
    return Matrix{{h_.scratch, layout_.dtype}, lanes_}.from(token - tokens_.begin, 0);
  }
  float* peaks_of(int64_t tile) const { return h_.scratch + layout_.peaks + tile * lanes_; }
  float* totals_of(int64_t tile) const { return h_.scratch + layout_.totals + tile * lanes_; }
  float* dx_part(int64_t part) const {
    return h_.scratch + layout_.dx_parts + part * layout_.rows * h_.hidden;
  }

  float estimate_target_logit(int64_t row) const {
    const int64_t token = std::max<int64_t>(targets_[row], 0), n = h_.hidden;
    const Array x = x_.at(row, 0), w = w_.at(token, 0);
    Vector sum = h_.bias ? load(h_.bias, token, token + 1) : splat(0);
    for (int64_t i = 0; i < n; i += kLanes) sum = hn::MulAdd(load(x, i, n), load(w, i, n), sum);
    return hn::GetLane(capped(splat(sum_of(sum)), h_.softcap));
  }

  static Vector capped(Vector logit, float softcap) {
    return softcap > 0 ? hyperbolic_tangent(logit * splat(1 / softcap)) * splat(softcap) : logit;
  }
  // `x` times the cap's slope at a logit that has been capped.
  static Vector times_slope(Vector x, Vector logit, float softcap) {
    return softcap > 0 ? x * tanh_slope(logit * splat(1 / softcap)) : x;
  }

  void first_pass(IndexRange tiles) {
    parallel_for(tiles.size(), [&](int64_t i) HWY_ATTR { exponentiate(tiles.begin + i); });
  }

  void exponentiate(int64_t tile) {
    const int64_t first = tokens_in(tile).begin, tokens = tokens_in(tile).size(), lanes = lanes_;
    alignas(64) float buffer[kTileTokens * kChunkRows];
    const Array e = h_.dx && owns(first) ? e_from(first).first : Array{buffer};
    float* logits = e.dtype == Dtype::Fp32 ? e.floats() : buffer;
    multiply_here({tokens, lanes, h_.hidden, w_.from(first, 0), columns_, matrix_of(logits, lanes)},
                  e.data == logits ? Region() : region_of({e, lanes}, tokens, lanes), packed_columns_);
    if (h_.bias) {
      float bias[kTileTokens];
      copy_rows({h_.bias + first}, 1, tokens, {{bias}});
      for (int64_t token = 0; token < tokens; ++token) {
        float* values = logits + token * lanes;
        for (int64_t i = 0; i < lanes; i += kLanes) store(load(values + i) + splat(bias[token]), values + i);
      }
    }
    const float softcap = h_.softcap;
    for (int64_t i = 0; softcap > 0 && i < tokens * lanes; i += kLanes)
      store(capped(load(logits + i), softcap), logits + i);
    for (int64_t row = 0; row < rows_; ++row) {
      const int64_t token = targets_[row] - first;
      if (targets_[row] >= first && token < tokens) softmax_.target_logit[row] = logits[token * lanes + row];
    }
    float *peaks = peaks_of(tile), *totals = totals_of(tile);
    std::fill_n(peaks, lanes, std::numeric_limits<float>::lowest());
    std::fill_n(totals, lanes, 0.f);
    constexpr int64_t kRun = 8;  // Tokens that share a load and a store of the peaks and totals.
    for (int64_t run = 0; run < tokens; run += kRun) {
      const int64_t end = std::min(run + kRun, tokens) * lanes;
      for (int64_t lane = 0; lane < lanes; lane += kLanes) {
        const Vector offset = load(softmax_.offset + lane);
        Vector peak = load(peaks + lane), total = load(totals + lane);
        for (int64_t i = run * lanes + lane; i < end; i += lanes) {
          const Vector logit = load(logits + i), weight = exponential(logit - offset);
          peak = hn::Max(peak, logit);
          total += weight;
          store_whole(kFloats, times_slope(weight, logit, softcap), e, i);
        }
        store(peak, peaks + lane);
        store(total, totals + lane);
      }
    }
  }

  void add_tiles(IndexRange tiles) {
    first_pass(tiles);
    parallel_for(1, [&](int64_t) HWY_ATTR {
      for (int64_t lane = 0; lane < lanes_; lane += kLanes) {
        Vector peak = load(softmax_.peak + lane), total = load(softmax_.total + lane);
        for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
          peak = hn::Max(peak, load(peaks_of(tile) + lane));
          total += load(totals_of(tile) + lane);
        }
        store(peak, softmax_.peak + lane);
        store(total, softmax_.total + lane);
      }
    });
  }

  // A row whose loss is huge takes its peak for its offset. Returns whether any did.
  bool move_far_offsets() {
    bool moved = false;
    for (int64_t row = 0; row < rows_; ++row) {
      if (std::abs(softmax_.peak[row] - softmax_.offset[row]) > kWidestGap) {
        softmax_.offset[row] = softmax_.peak[row];
        moved = true;
      }
    }
    return moved;
  }

  // 1 + 2 z_loss logsumexp, kept away from 0 so that it can be divided by.
  float z_factor(float total, float offset) const {
    if (h_.z_loss == 0) return 1;
    const float factor = 1 + 2 * h_.z_loss * (std::log(total) + offset);
    return std::abs(factor) < 1e-6f ? 1e-6f : factor;
  }

  // Finds what the backward pass needs of each row, and returns the chunk's loss.
  double finish_rows() {
    auto& [offset, peak, total, target_logit, factor, at_target] = softmax_;
    float z_factors[kChunkRows];
    for (int64_t row = 0; row < lanes_; ++row) z_factors[row] = z_factor(total[row], offset[row]);
    for (int64_t lane = 0; lane < lanes_; lane += kLanes) {
      const Vector logit = load(target_logit + lane), e = exponential(logit - load(offset + lane));
      store(times_slope(e - load(total + lane) / load(z_factors + lane), logit, h_.softcap),
            at_target + lane);
    }
    double sum = 0;
    for (int64_t row = 0; row < rows_; ++row) {
      const bool counts = targets_[row] >= 0;
      const double loss =
          counts ? std::log(double{total[row]}) + (double{offset[row]} - target_logit[row]) : 0;
      if (h_.log_probabilities) h_.log_probabilities[first_ + row] = -loss;
      factor[row] = counts ? h_.loss_weight * z_factors[row] / total[row] : 0;
      sum += loss;
    }
    return sum;
  }

  void differentiate(int64_t tile, Matrix scaled_x, const float* packed, float* dx, bool accumulate) const {
    const int64_t first = tokens_in(tile).begin, tokens = tokens_in(tile).size(), n = h_.hidden;
    const Matrix e = e_from(first), w = w_.from(first, 0);
    if (h_.dw) {
      multiply_here({tokens, n, rows_, e, scaled_x, matrix_of(h_.dw + first * n, n), {}, true},
                    region_of(w, tokens, std::min(n, kBlockColumns)), packed);
    }
    for (int64_t token = 0; h_.dbias && token < tokens; ++token) {
      Vector sum = splat(0);
      for (int64_t i = 0; i < rows_; i += kLanes)
        sum = hn::MulAdd(load(e.at(token, 0), i, rows_), load(softmax_.factor + i), sum);
      h_.dbias[first + token] += sum_of(sum);
    }
    const IndexRange next = tokens_in(std::min(tile + 1, tiles_.end - 1));
    multiply_here({rows_, n, tokens, e.transposed(), w, matrix_of(dx, n), {}, accumulate},
                  region_of(e_from(next.begin), next.size(), lanes_));
  }

  // The rows' factors come in once the sum has reached the start of the vocabulary.
  void add_dx_parts() const {
    const int64_t n = h_.hidden;
    for_each_vector([&](int64_t row, int64_t i) HWY_ATTR {
      const int64_t at = (first_ + row) * n;
      Vector sum = h_.later_dx ? load(h_.later_dx + at, i, n) : splat(0);
      for (int64_t part = h_.sections.size() - 1; part >= 0; --part)
        sum += load(Array{dx_part(part) + row * n}, i, n);
      store(tiles_.begin == 0 ? sum * splat(softmax_.factor[row]) : sum, h_.dx + at, i, n);
    });
  }

  // Calls `visit(row, i)` for the vector that starts at each channel i of each row.
  template <class Visit>
  void for_each_vector(const Visit& visit) const {
    parallel_runs(rows_, h_.hidden, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t i = 0; i < h_.hidden; i += kLanes) visit(row, i);
      }
    });
  }

  const HeadLoss& h_;
  const ChunkLayout& layout_;
  SoftmaxRows& softmax_;
  IndexRange tiles_, tokens_;  // This call's.
  int64_t first_, rows_, lanes_;
  Matrix x_, w_;
  Matrix columns_;  // x^T
  const float* packed_columns_ = nullptr;
  const int64_t* targets_;
};

inline double head_loss(const HeadLoss& head) {
  const ChunkLayout layout(head.rows, head.sequence_size, head.hidden, head.vocabulary, head.sections,
                           head.x.dtype);
  const bool is_last = head.sections.end == layout.sections;
  double loss = 0;
  for (int64_t first = 0; first < head.rows; first += layout.rows) {
    SoftmaxRows own;
    SoftmaxRows& softmax = head.softmax ? static_cast<SoftmaxRows*>(head.softmax)[first / layout.rows] : own;
    HeadChunk chunk(head, layout, first, softmax);
    if (head.dx && !is_last) {
      chunk.recompute();
    } else {
      chunk.sum();
    }
    if (is_last) loss += chunk.loss();
    if (head.dx) chunk.backward();
  }
  return loss;
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
