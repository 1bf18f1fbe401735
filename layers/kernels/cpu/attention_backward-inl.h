// FlashAttention's backward pass (Dao et al., 2022). The forward pass saved only the output O and each
// query's logsumexp, so the probabilities are recomputed, one block of queries and one run of keys at a time.
// For one head, with Q, K, V, O and their gradients each [length, head_dim]:
//
//   delta = rowsum(dO * O)                       [queries]
//   P     = exp(scale * Q K^T - logsumexp)       [queries, keys], and zero where masked
//   dP    = dropout(dO V^T)
//   dS    = scale * P * (dP - delta)
//   dQ += dS K      dK += dS^T Q      dV += dropout(P)^T dO
//
// The softmax's gradient needs rowsum(P * dP) over all keys. That equals delta, which needs no keys at all.
// A soft cap multiplies dS by its slope.
// One task owns a query head's dK and dV and adds to them in order, so there are no atomics.

#if defined(BATON_CPU_ATTENTION_BACKWARD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_ATTENTION_BACKWARD_INL_H
#undef BATON_CPU_ATTENTION_BACKWARD_INL_H
#else
#define BATON_CPU_ATTENTION_BACKWARD_INL_H
#endif

#include "layers/kernels/cpu/attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

template <class Operands>
void attend_block_backward(const Attention& a, const QueryBlock<Operands>& block, const HeadViews& in,
                           const HeadViews& gradients, const HeadScratch<Operands>& s) {
  const int64_t dim = a.shape.head_dim;
  const Matrix queries = in.queries.from(block.first(), 0), output = in.output.from(block.first(), 0);
  const Matrix doutput = gradients.output.from(block.first(), 0);
  alignas(64) float scores[kKeys * kQueries], dscores[kKeys * kQueries], factors[kKeys * kQueries];
  alignas(64) float logsumexp[kQueries] = {};
  alignas(64) float deltas[kQueries] = {};
  for (int64_t query = 0; query < block.count(); ++query) {
    const Array gradient = doutput.at(query, 0), value = output.at(query, 0);
    Vector sum = splat(0);
    for (int64_t i = 0; i < dim; i += kLanes)
      sum = hn::MulAdd(load(gradient, i, dim), load(value, i, dim), sum);
    deltas[query] = sum_of(sum);
    logsumexp[query] = block.logsumexp()[query];
  }
  copy_across<Operands>(queries, block.count(), dim, s.query_rows, s.width);
  copy_across<Operands>(doutput, block.count(), dim, s.doutput_rows, s.width);
  block.to_lanes(queries, s.queries);
  block.to_lanes(doutput, s.output);
  std::fill_n(s.dqueries, dim * kQueries, 0.f);

  // dropout(P) and dS, packed in words along the queries. In fp32 they overwrite `scores` and `dscores`.
  alignas(64) float halves[2][kKeys * kQueries / 2];
  float* const weights = Operands::kNumbers == 1 ? scores : halves[0];
  float* const dscore_words = Operands::kNumbers == 1 ? dscores : halves[1];

  block.for_each_run([&](const KeyRun& run) HWY_ATTR {
    block.score(run, s.keys, s.queries, scores);
    block.cap(run, scores);
    block.mask(run, scores);
    block.score(run, s.values, s.output, dscores);
    const bool drops = a.dropout.active();
    if (drops) block.draw_dropout(run, factors);
    const int64_t end = run.count * kQueries;
    const bool capped = a.softcap > 0;
    const Vector scale = splat(a.scale), score_scale = splat(block.score_scale());
    const Array weights_to{weights, Operands::kDtype}, dscores_to{dscore_words, Operands::kDtype};
    for (int64_t lane = run.lane; lane < block.lanes(); lane += kLanes) {
      const Vector offset = load(logsumexp + lane), delta = load(deltas + lane);
      const auto differentiate = [&](int64_t i) HWY_ATTR {
        const Vector score = load(scores + i), probability = exponential(score * score_scale - offset);
        const Vector gradient = drops ? load(dscores + i) * load(factors + i) : load(dscores + i);
        const Vector dscore = probability * (gradient - delta) * (capped ? scale * tanh_slope(score) : scale);
        store_whole(kFloats, drops ? probability * load(factors + i) : probability, weights_to, i);
        if constexpr (Operands::kNumbers > 1) store_whole(kFloats, dscore, dscores_to, i);
        return dscore;
      };
      for (int64_t i = 0; i < end; i += 2 * kQueries) {
        const Vector even = differentiate(i + lane), odd = differentiate(i + kQueries + lane);
        Operands::store_across(even, odd, dscores + i / Operands::kNumbers + lane, kQueries);
      }
    }
    block.add_to_queries(run, s.keys, dscores, s.dqueries);
    block.add_to_keys(run, dscore_words, s.query_rows, s.dkeys);
    block.add_to_keys(run, weights, s.doutput_rows, s.dvalues);
  });
  block.from_lanes(s.dqueries, gradients.queries.from(block.first(), 0));
}

template <class Operands>
void attend_backward_in(const Attention& a) {
  const Heads& s = a.shape;
  const int64_t group = s.heads / s.kv_heads, size = head_scratch_size(s, true);
  const auto write_out = [&](const HeadScratch<Operands>& scratch, const HeadViews& gradients) HWY_ATTR {
    copy_rows(matrix_of(scratch.dkeys, scratch.width), s.length, s.head_dim, gradients.keys);
    copy_rows(matrix_of(scratch.dvalues, scratch.width), s.length, s.head_dim, gradients.values);
  };
  const bool by_thread = group == 1 && thread_count() < s.batch * s.heads;
  parallel_for(s.batch * s.heads, [&](int64_t task) HWY_ATTR {
    const int64_t sample = task / s.heads, head = task % s.heads, slot = by_thread ? thread_number() : task;
    const HeadScratch<Operands> scratch(s, a.scratch + slot * size, true);
    const HeadViews in = views_of(s, a.qkv, a.output, sample, head);
    const HeadViews gradients = views_of(s, a.dqkv, a.doutput, sample, head);
    std::fill_n(scratch.dkeys, 2 * scratch.length * scratch.width, 0.f);
    Lookahead lookahead;
    for (int64_t first = 0; first < s.length; first += kQueries) {
      const QueryBlock<Operands> block(a, sample, head, first, lookahead);
      load_block(s, block, in, scratch, lookahead);
      lookahead.add(region_of(gradients.queries.from(first, 0), block.count(), s.head_dim));
      if (const int64_t next = first + kQueries; next < s.length) {
        for (const Matrix& matrix : {in.output, gradients.output}) {
          lookahead.add(region_of(matrix.from(next, 0), std::min(kQueries, s.length - next), s.head_dim));
        }
      } else {
        for (const Matrix& matrix : {gradients.keys, gradients.values})
          lookahead.add(region_of(matrix, s.length, s.head_dim));
      }
      attend_block_backward(a, block, in, gradients, scratch);
    }
    if (group == 1) write_out(scratch, gradients);
  });
  if (group == 1) return;

  // Under grouped-query attention, the gradient of a key and value head is the sum over its query heads, in
  // order.
  parallel_for(s.batch * s.kv_heads, [&](int64_t task) HWY_ATTR {
    const HeadScratch<Operands> scratch(s, a.scratch + task * group * size, true);
    for (int64_t member = 1; member < group; ++member) {
      for (float* sum = scratch.dkeys; sum < scratch.dkeys + 2 * scratch.length * scratch.width;
           sum += kLanes) {
        store(load(sum) + load(sum + member * size), sum);
      }
    }
    write_out(scratch, views_of(s, a.dqkv, a.doutput, task / s.kv_heads, task % s.kv_heads * group));
  });
}

inline void attend_backward(const Attention& a) {
  // NOLINTNEXTLINE(misc-redundant-expression): they are one type where the CPU has no bf16 products.
  a.qkv.dtype == Dtype::Bf16 ? attend_backward_in<Bf16Operands>(a) : attend_backward_in<Fp32Operands>(a);
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
