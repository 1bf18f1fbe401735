#pragma once

// The softmax kernels that run between two GEMMs: the LM head's cross-entropy, and unfused attention. They
// read fp32 scores and write the compute dtype. Rows are `stride` elements apart, which is a whole number of
// packs.
//
// They use the online softmax (Milakov and Gimelshein, 2018). A part of a row is summarized by its largest
// score m and by l = sum(exp(score - m)), and two parts merge as
//
//   m = max(m1, m2)      l = l1 * exp(m1 - m) + l2 * exp(m2 - m)
//
// So one reduction finds both for the row. Then softmax = exp(score - m) / l, and logsumexp = m + log(l).

#include <cfloat>

#include "layers/kernels/cuda/device/pack.h"
#include "layers/kernels/cuda/device/pointwise.h"

namespace baton::gpu {

// The online softmax's m and l for some scores. Adding two of these merges them.
struct Exponentials {
  float largest = -FLT_MAX;  // Finite, so that a masked score of minus infinity adds 0 and not NaN.
  float sum = 0;

  static BATON_DEVICE Exponentials of(const Pack& scores) {
    Exponentials e{scores.fold(-FLT_MAX, [](float a, float b) { return fmaxf(a, b); })};
    e.sum = e.terms(scores).sum();
    return e;
  }
  BATON_DEVICE Exponentials operator+(const Exponentials& other) const {
    const float top = fmaxf(largest, other.largest);
    return {top, sum * exponential(largest - top) + other.sum * exponential(other.largest - top)};
  }
  BATON_DEVICE Pack terms(const Pack& scores) const {
    return Pack::of([&](int k) { return exponential(scores[k] - largest); });
  }
};

// cap tanh(x / cap), or x itself if `cap` is 0.
BATON_DEVICE Pack softcapped(const Pack& x, float cap) {
  if (cap == 0) return x;
  const float inverse = 1 / cap;
  return Pack::of([&](int k) { return cap * tanhf(x[k] * inverse); });
}

// `d` times the cap's slope, 1 - tanh^2, at values that have been capped. It is 0 where one is minus
// infinity.
BATON_DEVICE Pack times_softcap_slope(const Pack& d, const Pack& capped, float cap) {
  if (cap == 0) return d;
  const float inverse = 1 / cap;
  return Pack::of([&](int k) {
    const float t = fmaxf(capped[k] * inverse, -1);
    return d[k] * (1 - t * t);
  });
}

// For each row of logits [rows, vocabulary], the loss logsumexp - logit[target] and its gradient. A row with
// a negative target has no loss.
struct CrossEntropy {
  static constexpr int kGroupThreads = 1024;
  int64_t rows, vocabulary, stride;
  float softcap, z_loss;
  const float* logits;
  const void* bias;
  const int64_t* targets;
  double* losses;
  void* dlogits;  // May be null, like `bias`.

  // `dlogits` is this times the gradient, which keeps small probabilities within fp16's range. It leaves room
  // for the z-loss of a logsumexp of up to 128.
  static constexpr float gradient_scale(float z) { return 0x1p14f / (1 + 64 * z); }

  int64_t tasks() const { return rows; }
  bool whole() const { return are_whole(vocabulary, logits, bias, dlogits); }

  BATON_DEVICE void run(int64_t row, auto group) const {
    const int64_t packs = packs_in(vocabulary), target = targets[row];
    const auto logits_from = [&](int64_t token) {
      const Pack raw = group.load(logits, row * stride + token, vocabulary - token, -INFINITY);
      const Pack biased = bias ? raw + group.load(bias, token, vocabulary - token) : raw;
      if (softcap == 0) return biased;
      const Pack capped = softcapped(biased, softcap);
      return Pack::of([&](int k) { return token + k < vocabulary ? capped[k] : -INFINITY; });
    };
    const Exponentials e =
        group.sum(packs, [&](int64_t p) { return Exponentials::of(logits_from(p * kPack)); });

    group.each(1, [&](int64_t) {
      // Nothing can be thrown from here, so a target outside the vocabulary shows as a loss that is not
      // finite.
      if (target < 0 || target >= vocabulary) {
        losses[row] = target < 0 ? 0 : NAN;
      } else {
        const Pack around = logits_from(target - target % kPack);
        const float logit = Pack::of([&](int k) { return k == target % kPack ? around[k] : 0.f; }).sum();
        losses[row] = logf(e.sum) - (logit - e.largest);
      }
    });
    if (!dlogits) return;

    const float scale = gradient_scale(z_loss);
    const float z_factor = z_loss == 0 ? 1 : 1 + 2 * z_loss * (e.largest + logf(e.sum));
    const float factor = target < 0 ? 0 : scale * z_factor / e.sum;
    group.each(packs, [&](int64_t p) {
      const int64_t token = (packs - 1 - p) * kPack;  // Backwards, since the row's end is still in cache.
      const Pack logit = logits_from(token), scaled = e.terms(logit) * factor;
      const Pack d = Pack::of([&](int k) { return token + k == target ? scaled[k] - scale : scaled[k]; });
      group.store(times_softcap_slope(d, logit, softcap), dlogits, row * stride + token, vocabulary - token);
    });
  }
};

// One block's scaled scores, [B, heads, queries, keys]. The keys are `keys` positions of the sequence from
// `first_key`, and the queries are the last `queries` of those.
struct ScoreTile {
  int64_t batch, heads, length, queries, first_key, keys, stride;
  float softcap;
  int64_t window;
  const int64_t* document_starts;
  int64_t sparse_block, sparse_global;
  DropoutMask mask;
  int64_t first_head;
  const float* scores;

  int64_t rows() const { return batch * heads * queries; }
};

// One query's row of a ScoreTile, with the masks that `AttentionOptions` describes.
class ScoreRow {
 public:
  BATON_DEVICE ScoreRow(const ScoreTile& tile, int64_t row)
      : tile_(tile),
        row_(row),
        sample_(row / tile.queries / tile.heads),
        head_(row / tile.queries % tile.heads),
        position_(tile.first_key + tile.keys - tile.queries + row % tile.queries),
        document_start_(tile.document_starts ? tile.document_starts[sample_ * tile.length + position_] : 0),
        window_start_(tile.window != 0 ? position_ - tile.window + 1 : 0),
        block_start_(tile.sparse_block != 0 ? position_ - position_ % tile.sparse_block : 0) {}

  BATON_DEVICE Place place(int64_t pack) const { return {row_, pack * kPack, tile_.stride}; }
  // This query's index in [B, heads, S], and in [B, S, heads].
  BATON_DEVICE int64_t head_major() const {
    return (sample_ * tile_.heads + head_) * tile_.length + position_;
  }
  BATON_DEVICE int64_t token_major() const {
    return (sample_ * tile_.length + position_) * tile_.heads + head_;
  }

  // Bit k is set if the query sees the pack's key k.
  BATON_DEVICE uint32_t seen(int64_t pack) const {
    const auto before = [&](int64_t key) {
      const int64_t count = key - tile_.first_key - pack * kPack;
      return count <= 0 ? 0U : (count >= kPack ? 0xFFU : (1U << count) - 1);
    };
    return before(position_ + 1) & ~before(document_start_) & ~before(window_start_) &
           (~before(block_start_) | before(tile_.sparse_global));
  }
  BATON_DEVICE uint32_t kept(int64_t pack) const {
    if (seen(pack) == 0) return 0;
    const int64_t first = ((tile_.first_head + head_) * tile_.length + position_) * tile_.length;
    return seen(pack) & tile_.mask.kept(sample_, first + tile_.first_key + pack * kPack);
  }

  // The pack's capped scores, with minus infinity for masked keys and for the row's padding.
  BATON_DEVICE Pack scores(int64_t pack, auto group) const {
    const uint32_t bits = seen(pack);
    if (bits == 0) return -INFINITY;
    const Pack all = softcapped(group.load(tile_.scores, place(pack)), tile_.softcap);
    return Pack::of([&](int k) { return (bits >> k & 1) != 0 ? all[k] : -INFINITY; });
  }

 private:
  const ScoreTile& tile_;
  int64_t row_, sample_, head_, position_, document_start_, window_start_, block_start_;
};

struct Softmax {
  static constexpr int kGroupThreads = kWarp;
  ScoreTile tile;
  void* probabilities;  // After dropout.
  float* logsumexp;

  int64_t tasks() const { return tile.rows(); }
  bool whole() const { return are_whole(tile.scores, probabilities); }

  BATON_DEVICE void run(int64_t task, auto group) const {
    const ScoreRow row(tile, task);
    const int64_t packs = packs_in(tile.keys);
    const Exponentials e =
        group.sum(packs, [&](int64_t p) { return Exponentials::of(row.scores(p, group)); });
    const float factor = 1 / e.sum;
    group.each(packs, [&](int64_t p) {
      group.store(tile.mask.apply(e.terms(row.scores(p, group)) * factor, row.kept(p)), probabilities,
                  row.place(p));
      if (p == 0) logsumexp[row.head_major()] = e.largest + logf(e.sum);
    });
  }
};

// Recomputes p = exp(score - logsumexp), and gives dscores = p * (dp - sum(p * dp)). That sum equals the dot
// product of the query's output with its gradient, which is how it is computed.
struct SoftmaxBackward {
  static constexpr int kGroupThreads = kWarp;
  ScoreTile tile;
  int64_t head_dim;
  const void *output, *doutput;
  const float *logsumexp, *dprobabilities;
  void *probabilities, *dscores;

  int64_t tasks() const { return tile.rows(); }
  bool whole() const {
    return are_whole(head_dim, tile.scores, output, doutput, dprobabilities, probabilities, dscores);
  }

  BATON_DEVICE void run(int64_t task, auto group) const {
    const ScoreRow row(tile, task);
    const float dot = group.sum(packs_in(head_dim), [&](int64_t p) {
      const Place at{row.token_major(), p * kPack, head_dim};
      return (group.load(output, at) * group.load(doutput, at)).sum();
    });
    const Exponentials normalized{logsumexp[row.head_major()], 1};
    group.each(packs_in(tile.keys), [&](int64_t p) {
      const uint32_t kept = row.kept(p);
      const Pack scores = row.scores(p, group), probability = normalized.terms(scores);
      const Pack dp = tile.mask.apply(group.load(dprobabilities, row.place(p)), kept);
      group.store(tile.mask.apply(probability, kept), probabilities, row.place(p));
      group.store(times_softcap_slope(probability * (dp - dot), scores, tile.softcap), dscores, row.place(p));
    });
  }
};

}  // namespace baton::gpu
