// The output projection fused with cross-entropy, for a chunk of rows at a time, in two passes over tiles of
// the vocabulary. The first leaves e = exp(logit - offset), as [vocabulary, rows], where a row's offset is
// its target's logit. The logits' gradient is e, less the row's total at the target, times a factor for each
// row. That factor goes onto x and dx, which are small, so the second pass is only two products. Thus a logit
// is computed once, exponentiated once, and makes one trip through memory.
//
// A soft cap's slope differs for each logit, so the first pass multiplies e by it, after adding e to the
// total. The z-loss multiplies the softmax but not the one-hot target, so it multiplies the row's factor and
// divides the total that is taken off at the target.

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
inline constexpr float kWidestGap =
    40;  // Between a row's offset and its peak, so that e and 1 / e stay in range.

// Where things lie in scratch, in floats.
struct ChunkLayout {
  ChunkLayout(int64_t all_rows, int64_t hidden, int64_t vocabulary, Dtype compute)
      : dtype(compute == Dtype::Bf16 ? Dtype::Bf16 : Dtype::Fp32),
        rows(round_up(divide_up(all_rows, std::max<int64_t>(divide_up(all_rows, kChunkRows), 1)), 16)),
        tile_tokens(std::min(kTileTokens, round_up(divide_up(vocabulary, 2), 16))),
        tiles(divide_up(vocabulary, tile_tokens)),
        groups(std::min(kTileGroups, tiles)),
        peaks(round_up(vocabulary, 2) * rows * bytes_of(dtype) / int64_t{sizeof(float)}),
        totals(peaks + tiles * rows),
        scaled_x(totals + tiles * rows),
        packed(scaled_x + rows * hidden),
        dx_parts(packed + std::max(packed_size(hidden, rows), packed_size(rows, hidden))),
        size(dx_parts + groups * rows * hidden) {}

  Dtype dtype;  // Of e and the scaled x. bf16 instructions need both operands in bf16; fp16 lacks the range.
  int64_t rows, tile_tokens, tiles, groups;
  // e comes first.
  int64_t peaks, totals;  // [tiles, rows]
  int64_t scaled_x;       // [rows, hidden]; in the first pass, x^T
  int64_t packed;         // The same, as `pack_blocks` leaves it
  int64_t dx_parts;       // [groups, rows, hidden]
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
        w_{head.w, head.hidden},
        e_{{head.scratch, layout.dtype}, lanes_},
        dx_{head.dx + first * head.hidden, head.hidden},
        targets_(head.targets + first),
        log_probabilities_(head.log_probabilities ? head.log_probabilities + first : nullptr) {}

  double loss() {
    const Matrix columns{{h_.scratch + layout_.scaled_x, layout_.dtype}, lanes_};
    parallel_runs(h_.hidden, lanes_, [&](int64_t begin, int64_t end) HWY_ATTR {
      std::memset(columns.at(begin, 0).data, 0, (end - begin) * lanes_ * bytes_of(layout_.dtype));
      transpose(x_.from(0, begin), rows_, end - begin, columns.from(begin, 0));
    });
    const float* packed = pack_blocks(columns, h_.hidden, lanes_, h_.scratch + layout_.packed);
    const auto first_pass = [&]() HWY_ATTR {
      parallel_for(layout_.tiles, [&](int64_t tile) HWY_ATTR { exponentiate(tile, columns, packed); });
    };
    parallel_runs(rows_, h_.hidden, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t row = begin; row < end; ++row) offsets_[row] = estimate_target_logit(row);
    });
    first_pass();
    if (move_far_offsets()) first_pass();
    double sum = 0;
    parallel_for(1, [&](int64_t) HWY_ATTR { sum = join_tiles(); });
    return sum;
  }

  // After `loss`.
  void backward() const {
    const Matrix scaled_x{{h_.scratch + layout_.scaled_x, layout_.dtype}, h_.hidden};
    scale_rows(x_.first, 1, scaled_x);
    const float* packed = pack_blocks(scaled_x, rows_, h_.hidden, h_.scratch + layout_.packed);
    parallel_for(layout_.groups, [&](int64_t group) HWY_ATTR {
      for (int64_t tile = group; tile < layout_.tiles; tile += layout_.groups)
        differentiate(tile, scaled_x, packed);
    });
    scale_rows({dx_part(0)}, layout_.groups, dx_);
  }

 private:
  int64_t first_token(int64_t tile) const { return tile * layout_.tile_tokens; }
  int64_t tokens_in(int64_t tile) const {
    return std::min(layout_.tile_tokens, h_.vocabulary - first_token(tile));
  }
  float* peaks_of(int64_t tile) const { return h_.scratch + layout_.peaks + tile * lanes_; }
  float* totals_of(int64_t tile) const { return h_.scratch + layout_.totals + tile * lanes_; }
  float* dx_part(int64_t group) const {
    return h_.scratch + layout_.dx_parts + group * layout_.rows * h_.hidden;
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

  void exponentiate(int64_t tile, Matrix columns, const float* packed) {
    const int64_t first = first_token(tile), tokens = tokens_in(tile), lanes = lanes_;
    alignas(64) float buffer[kTileTokens * kChunkRows];
    const Array e = h_.dx ? e_.at(first, 0) : Array{buffer};
    float* logits = e.dtype == Dtype::Fp32 ? e.floats() : buffer;
    multiply_here({tokens, lanes, h_.hidden, w_.from(first, 0), columns, matrix_of(logits, lanes)},
                  e.data == logits ? Region() : region_of({e, lanes}, tokens, lanes), packed);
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
      if (targets_[row] >= first && token < tokens) target_logits_[row] = logits[token * lanes + row];
    }
    float *peaks = peaks_of(tile), *totals = totals_of(tile);
    std::fill_n(peaks, lanes, std::numeric_limits<float>::lowest());
    std::fill_n(totals, lanes, 0.f);
    constexpr int64_t kRun = 8;  // Tokens that share a load and a store of the peaks and totals.
    for (int64_t run = 0; run < tokens; run += kRun) {
      const int64_t end = std::min(run + kRun, tokens) * lanes;
      for (int64_t lane = 0; lane < lanes; lane += kLanes) {
        const Vector offset = load(offsets_ + lane);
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

  // A row whose loss is huge takes its peak for its offset. Returns whether any did.
  bool move_far_offsets() {
    alignas(64) float peaks[kChunkRows];
    for (int64_t lane = 0; lane < lanes_; lane += kLanes) {
      Vector peak = load(peaks_of(0) + lane);
      for (int64_t tile = 1; tile < layout_.tiles; ++tile) peak = hn::Max(peak, load(peaks_of(tile) + lane));
      store(peak, peaks + lane);
    }
    bool moved = false;
    for (int64_t row = 0; row < rows_; ++row) {
      if (std::abs(peaks[row] - offsets_[row]) > kWidestGap) {
        offsets_[row] = peaks[row];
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

  // Finds each row's total and factor, and returns the chunk's loss.
  double join_tiles() {
    alignas(64) float totals[kChunkRows], at_targets[kChunkRows], z_factors[kChunkRows];
    for (int64_t lane = 0; lane < lanes_; lane += kLanes) {
      Vector total = splat(0);
      for (int64_t tile = 0; tile < layout_.tiles; ++tile) total += load(totals_of(tile) + lane);
      store(total, totals + lane);
      for (int64_t row = lane; row < lane + kLanes; ++row)
        z_factors[row] = z_factor(totals[row], offsets_[row]);
      const Vector logit = load(target_logits_ + lane);
      store(times_slope(exponential(logit - load(offsets_ + lane)) - total / load(z_factors + lane), logit,
                        h_.softcap),
            at_targets + lane);
    }
    double sum = 0;
    for (int64_t row = 0; row < rows_; ++row) {
      const double loss = targets_[row] < 0
                              ? 0
                              : std::log(double{totals[row]}) + (double{offsets_[row]} - target_logits_[row]);
      if (log_probabilities_) log_probabilities_[row] = -loss;
      if (targets_[row] < 0) continue;
      sum += loss;
      factors_[row] = h_.loss_weight * z_factors[row] / totals[row];
      if (h_.dx) store(splat(at_targets[row]), e_.at(targets_[row], row), 0, 1);
    }
    return sum;
  }

  // to = each row's factor x the sum of `count` matrices, which lie as the parts of dx do.
  void scale_rows(Array parts, int64_t count, Matrix to) const {
    const int64_t n = h_.hidden;
    parallel_runs(rows_, n, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t i = 0; i < n; i += kLanes) {
          Vector sum = splat(0);
          for (int64_t part = 0; part < count; ++part)
            sum += load(parts + (part * layout_.rows + row) * n, i, n);
          store(sum * splat(factors_[row]), to.at(row, 0), i, n);
        }
      }
    });
  }

  void differentiate(int64_t tile, Matrix scaled_x, const float* packed) const {
    const int64_t first = first_token(tile), tokens = tokens_in(tile), n = h_.hidden;
    const Matrix e = e_.from(first, 0), w = w_.from(first, 0);
    if (h_.dw) {
      multiply_here({tokens, n, rows_, e, scaled_x, matrix_of(h_.dw + first * n, n), {}, true},
                    region_of(w, tokens, std::min(n, kBlockColumns)), packed);
    }
    for (int64_t token = 0; h_.dbias && token < tokens; ++token) {
      Vector sum = splat(0);
      for (int64_t i = 0; i < rows_; i += kLanes)
        sum = hn::MulAdd(load(e.at(token, 0), i, rows_), load(factors_ + i), sum);
      h_.dbias[first + token] += sum_of(sum);
    }
    const int64_t next = std::min(tile + layout_.groups, layout_.tiles - 1);
    multiply_here({rows_,
                   n,
                   tokens,
                   e.transposed(),
                   w,
                   matrix_of(dx_part(tile % layout_.groups), n),
                   {},
                   tile >= layout_.groups},
                  region_of(e_.from(first_token(next), 0), tokens_in(next), lanes_));
  }

  const HeadLoss& h_;
  const ChunkLayout& layout_;
  int64_t rows_;
  int64_t lanes_;
  Matrix x_, w_, e_, dx_;
  const int64_t* targets_;
  double* log_probabilities_;
  float offsets_[kChunkRows] = {};
  float target_logits_[kChunkRows] = {};
  float factors_[kChunkRows] = {};  // loss_weight / total, or zero for a row that does not count.
};

inline int64_t head_loss_scratch(int64_t rows, int64_t hidden, int64_t vocabulary, Dtype dtype) {
  return ChunkLayout(rows, hidden, vocabulary, dtype).size;
}

inline double head_loss(const HeadLoss& head) {
  const ChunkLayout layout(head.rows, head.hidden, head.vocabulary, head.x.dtype);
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
