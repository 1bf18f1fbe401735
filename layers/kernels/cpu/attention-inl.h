// The forward pass of causal attention, as in FlashAttention (Dao et al., 2022). For one head, with Q, K and
// V each [length, head_dim]:
//
//   O = softmax(scale * Q K^T, masked) V
//
// The [length, length] scores are never stored. A block of queries meets one run of keys at a time, and an
// online softmax keeps three things for each query: the largest score m so far, the sum l of the
// exponentials, and the output o before its division by l. For the scores s of each new run:
//
//   m' = max(m, max(s))
//   p  = exp(scale * (s - m'))
//   l  = l * exp(scale * (m - m')) + sum(p)
//   o  = o * exp(scale * (m - m')) + dropout(p) V
//
// At the end O = o / l, and logsumexp = scale * m + log(l) is saved for the backward pass. A task takes one
// query head of one sample through all its blocks of queries, in order.
//
// Under a soft cap c, the scores are tanh(scale * Q K^T / c), and c takes the place of `scale` above.

#if defined(BATON_CPU_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_ATTENTION_INL_H
#undef BATON_CPU_ATTENTION_INL_H
#else
#define BATON_CPU_ATTENTION_INL_H
#endif

#include <cmath>
#include <utility>

#include "layers/kernels/cpu/parallel.h"
#include "layers/kernels/cpu/query_block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

// One query head's columns of the tensors, each [length, head_dim].
struct HeadViews {
  Matrix queries, keys, values, output;
};

inline HeadViews views_of(const Heads& s, Array qkv, Array output, int64_t sample, int64_t head) {
  const Matrix all = Matrix{qkv, s.qkv_width()}.from(sample * s.length, 0);
  const int64_t key_head = s.heads + head / (s.heads / s.kv_heads);
  return {all.from(0, head * s.head_dim), all.from(0, key_head * s.head_dim),
          all.from(0, (key_head + s.kv_heads) * s.head_dim),
          Matrix{output, s.heads * s.head_dim}.from(sample * s.length, head * s.head_dim)};
}

// The number of floats in one task's HeadScratch.
inline int64_t head_scratch_size(const Heads& s, bool backward) {
  const int64_t length = round_up(s.length, 2);
  return (backward ? 4 * length + 5 * kQueries : 2 * (length + kQueries)) * round_up(s.head_dim, kLanes);
}

template <class Operands>
struct HeadScratch {
  HeadScratch(const Heads& s, float* first, bool backward)
      : length(round_up(s.length, 2)), width(round_up(s.head_dim, kLanes)) {
    const auto take = [&](int64_t rows) { return std::exchange(first, first + rows * width); };
    keys = {.along = take(length), .width = width};
    values = {.across = take(length), .width = width};
    for (float** part : {&queries, &output}) *part = take(kQueries);
    if (!backward) return;
    std::swap(values.along, values.across);
    keys.across = Operands::kNumbers == 1 ? keys.along : keys.along_at(length);
    for (float** part : {&dkeys, &dvalues}) *part = take(length);
    for (float** part : {&dqueries, &query_rows, &doutput_rows}) *part = take(kQueries);
  }

  int64_t length, width;
  KeyValueRows<Operands> keys, values;
  // Each is [head_dim, kQueries]. `queries` is packed in words. In the backward pass `output` holds the
  // output's gradient, and is packed in words too.
  float *queries{}, *output{}, *dqueries{};
  float *dkeys{}, *dvalues{};            // [length, width]
  float *query_rows{}, *doutput_rows{};  // [kQueries, width], in words
};

// Copies the keys and values at the block's own positions into the scratch, which already holds the earlier
// ones, and sets up the prefetching of the next block's inputs.
template <class Operands>
void load_block(const Heads& s, const QueryBlock<Operands>& block, const HeadViews& in,
                const HeadScratch<Operands>& scratch, Lookahead& lookahead) {
  const int64_t first = block.first(), next = first + block.count();
  scratch.keys.copy(in.keys, first, block.count(), s.head_dim);
  scratch.values.copy(in.values, first, block.count(), s.head_dim);
  lookahead.clear();
  for (const Matrix& matrix : {in.queries, in.keys, in.values}) {
    lookahead.add(region_of(matrix.from(next, 0), std::min(kQueries, s.length - next), s.head_dim));
  }
}

// Multiplies one vector of lanes in each of `rows` rows of kQueries.
HWY_INLINE void scale_lanes(float* lanes, int64_t rows, Vector factor) {
  for (int64_t i = 0; i < rows * kQueries; i += kQueries) store(load(lanes + i) * factor, lanes + i);
}

template <class Operands>
void attend_block(const Attention& a, const QueryBlock<Operands>& block, const HeadViews& in,
                  const HeadScratch<Operands>& s) {
  const int64_t dim = a.shape.head_dim;
  float* output = s.output;
  alignas(64) float scores[kKeys * kQueries], factors[kKeys * kQueries];
  // m and l for each query. m is of the scores before they are scaled.
  alignas(64) float maxima[kQueries], sums[kQueries] = {};
  block.to_lanes(in.queries.from(block.first(), 0), s.queries);
  std::fill_n(output, dim * kQueries, 0.f);
  // m starts finite, so that a query whose first keys are all masked does not compute infinity minus
  // infinity.
  std::fill_n(maxima, kQueries, std::numeric_limits<float>::lowest());

  block.for_each_run([&](const KeyRun& run) HWY_ATTR {
    block.score(run, s.keys, s.queries, scores);
    block.cap(run, scores);
    block.mask(run, scores);
    const bool drops = a.dropout.active();
    if (drops) block.draw_dropout(run, factors);
    const int64_t end = run.count * kQueries;
    const Vector scale = splat(block.score_scale());
    for (int64_t lane = run.lane; lane < block.lanes(); lane += kLanes) {
      Vector maximum = load(maxima + lane), sum = splat(0);
      for (int64_t i = lane; i < end; i += 2 * kQueries) {
        maximum = hn::Max(maximum, hn::Max(load(scores + i), load(scores + i + kQueries)));
      }
      const auto weigh = [&](int64_t i) HWY_ATTR {
        const Vector weight = exponential((load(scores + i) - maximum) * scale);
        sum += weight;
        return drops ? weight * load(factors + i) : weight;
      };
      for (int64_t i = 0; i < end; i += 2 * kQueries) {
        const Vector even = weigh(i + lane), odd = weigh(i + kQueries + lane);
        Operands::store_across(even, odd, scores + i / Operands::kNumbers + lane, kQueries);
      }
      const Vector rescale = exponential((load(maxima + lane) - maximum) * scale);
      scale_lanes(output + lane, dim, rescale);
      store(hn::MulAdd(load(sums + lane), rescale, sum), sums + lane);
      store(maximum, maxima + lane);
    }
    block.add_to_queries(run, s.values, scores, output);
  });

  for (int64_t lane = 0; lane < block.lanes(); lane += kLanes) {
    scale_lanes(output + lane, dim, splat(1) / load(sums + lane));
  }
  block.from_lanes(output, in.output.from(block.first(), 0));
  for (int64_t i = 0; i < block.count(); ++i)
    block.logsumexp()[i] = maxima[i] * block.score_scale() + std::log(sums[i]);
}

// There is scratch for every task, so that the planner's figure does not depend on the number of threads. But
// where it can, a thread reuses one slot, which then stays in its cache.
inline int64_t attend_scratch(const Heads& s) { return s.batch * s.heads * head_scratch_size(s, false); }
inline int64_t attend_backward_scratch(const Heads& s) {
  return s.batch * s.heads * head_scratch_size(s, true);
}

template <class Operands>
void attend_in(const Attention& a) {
  const Heads& s = a.shape;
  const bool by_thread = thread_count() < s.batch * s.heads;
  parallel_for(s.batch * s.heads, [&](int64_t task) HWY_ATTR {
    const int64_t sample = task / s.heads, head = task % s.heads, slot = by_thread ? thread_number() : task;
    const HeadScratch<Operands> scratch(s, a.scratch + slot * head_scratch_size(s, false), false);
    const HeadViews in = views_of(s, a.qkv, a.output, sample, head);
    Lookahead lookahead;
    for (int64_t first = 0; first < s.length; first += kQueries) {
      const QueryBlock<Operands> block(a, sample, head, first, lookahead);
      load_block(s, block, in, scratch, lookahead);
      lookahead.add(region_of(in.output.from(first, 0), block.count(), s.head_dim));
      attend_block(a, block, in, scratch);
    }
  });
}

inline void attend(const Attention& a) {
  // NOLINTNEXTLINE(misc-redundant-expression): they are one type where the CPU has no bf16 products.
  a.qkv.dtype == Dtype::Bf16 ? attend_in<Bf16Operands>(a) : attend_in<Fp32Operands>(a);
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
