// The reference attention, in ATen operators. B is the batch, S the length and D the head size. For each
// head, with Q, K and V each [S, D]:
//
//   forward    P = softmax(scale * Q K^T, masked)      O = dropout(P) V
//   backward   dP = dropout(dO V^T)                    dS = scale * P * (dP - rowsum(dO * O))
//              dQ = dS K       dK = dS^T Q             dV = dropout(P)^T dO
//
// It takes one block of n queries at a time against the keys from the start of its window to its end, so
// memory is linear in S. A soft cap applies to the scaled scores, and multiplies dS by its slope. As in
// FlashAttention, only each query's logsumexp is saved, and the backward pass recomputes P from it. Under
// grouped-query attention, with G query heads for each key head, a block is G x n rows of one batched
// product.

#include <ATen/ops/arange.h>

#include <limits>

#include "layers/kernels/kernels.h"
#include "layers/kernels/portable/tiles.h"

namespace baton {

using at::Tensor;
using namespace portable;

namespace {

constexpr int64_t kQueryBlock = 64;

// [B, S, heads x D] seen as [B, heads, S, D].
Tensor by_head(const Tensor& x, int64_t head_dim) { return x.unflatten(2, {-1, head_dim}).transpose(1, 2); }

Tensor queries_of(const Tensor& qkv, const HeadLayout& layout) {
  return qkv.slice(2, 0, layout.heads * layout.head_dim);
}
Tensor kv_of(const Tensor& qkv, const HeadLayout& layout) {
  return qkv.slice(2, layout.heads * layout.head_dim);
}

Tensor fp32_copy(const Tensor& x) { return x.new_empty(x.sizes(), at::kFloat).copy_(x); }

// Keys and values, or their gradients, each [B x kv_heads, S, D] in fp32.
struct KeysAndValues {
  Tensor k;
  Tensor v;

  static KeysAndValues from(const Tensor& kv, const HeadLayout& layout) {
    const auto halves = by_head(kv, layout.head_dim).chunk(2, 1);
    return {fp32_copy(halves[0]).flatten(0, 1), fp32_copy(halves[1]).flatten(0, 1)};
  }
  KeysAndValues between(int64_t first, int64_t end) const {
    return {k.slice(1, first, end), v.slice(1, first, end)};
  }
};

// The queries at positions `begin` up to `end`, which see no key before `first_key()` or from `end` on.
class QueryBlock {
 public:
  QueryBlock(const AttentionOptions& options, int64_t begin, int64_t end)
      : options_(options), begin_(begin), end_(end) {}

  int64_t first_key() const { return options_.first_key_in_window(begin_); }

  // Between [B, heads, n, any] and [B x kv_heads, G x n, any].
  Tensor grouped(const Tensor& x) const {
    return x.view({x.size(0) * options_.layout.kv_heads, -1, x.size(3)});
  }
  Tensor ungrouped(const Tensor& x) const {
    return x.view({-1, options_.layout.heads, end_ - begin_, x.size(2)});
  }

  // The scaled scores [B, heads, n, keys] of q [B, heads, n, D] against k [B x kv_heads, keys, D], with minus
  // infinity where the key is masked.
  Tensor scores(const Tensor& q, const Tensor& k) const {
    const Tensor products = ungrouped(grouped(q).bmm(k.transpose(1, 2)));
    return apply_softcap(products.mul_(options_.scale), options_.softcap)
        .masked_fill_(masked_keys(q), -std::numeric_limits<float>::infinity());
  }

  // Applies dropout in place to `x`, which is shaped like the scores. `length` is S, which places each
  // element in the mask.
  void drop(const Tensor& x, int64_t length) const {
    if (!options_.dropout.active()) return;
    for (int64_t row = 0; row < x.size(0); ++row) {
      for (int64_t head = 0; head < x.size(1); ++head) {
        const int64_t first = ((options_.first_head + head) * length + begin_) * length;
        const Tensor mask = dropped(options_.dropout, row, first, (end_ - begin_) * length, x.device());
        x[row][head].masked_fill_(mask.view({-1, length}).slice(1, first_key(), end_), 0);
      }
    }
    x.mul_(options_.dropout.scale());
  }

 private:
  Tensor masked_keys(const Tensor& like) const {
    const Tensor j = at::arange(first_key(), end_, like.options().dtype(at::kInt));
    const Tensor i = j.slice(0, begin_ - first_key()).unsqueeze(1);
    Tensor mask = j.gt(i);
    if (options_.window != 0) mask.logical_or_(j.le(i - options_.window));
    if (options_.sparse_block != 0) {
      mask.logical_or_(
          j.lt(i - i.remainder(options_.sparse_block)).logical_and_(j.ge(options_.sparse_global)));
    }
    if (!options_.document_starts.defined()) return mask;
    return j.lt(options_.document_starts.slice(1, begin_, end_).unsqueeze(1).unsqueeze(3)).logical_or_(mask);
  }

  const AttentionOptions& options_;
  int64_t begin_;
  int64_t end_;
};

// `queries` [B, T, heads x D] are the last T of the S positions in `kv` [B, S, 2 kv_heads x D]. T is less
// than S when `kv` is a KV cache.
Kernels::Attended attention(const Tensor& queries, const Tensor& kv, const AttentionOptions& options) {
  const HeadLayout& layout = options.layout;
  const int64_t length = kv.size(1);
  const int64_t past = length - queries.size(1);
  const int64_t unseen = options.first_key_in_window(past);
  const auto all = KeysAndValues::from(kv.slice(1, unseen), layout);
  Kernels::Attended result{queries.new_empty(queries.sizes()),
                           queries.new_empty({queries.size(0), layout.heads, queries.size(1)}, at::kFloat)};

  for (int64_t begin = past; begin < length; begin += kQueryBlock) {
    const int64_t end = std::min(begin + kQueryBlock, length);
    const QueryBlock block(options, begin, end);
    const auto rows = [&](const Tensor& x) { return x.slice(2, begin - past, end - past); };
    const auto [k, v] = all.between(block.first_key() - unseen, end - unseen);

    const Tensor p = block.scores(fp32_copy(rows(by_head(queries, layout.head_dim))), k);
    const Tensor largest = p.amax(3, /*keepdim=*/true);
    const Tensor sum = p.sub_(largest).exp_().sum(3, /*keepdim=*/true);
    rows(result.logsumexp).copy_(sum.log().add_(largest).squeeze(3));
    block.drop(p, length);
    rows(by_head(result.output, layout.head_dim)).copy_(block.ungrouped(block.grouped(p).bmm(v)).div_(sum));
  }
  return result;
}

}  // namespace

Kernels::Attended Kernels::attend(const Tensor& qkv, const AttentionOptions& options) const {
  return attention(queries_of(qkv, options.layout), kv_of(qkv, options.layout), options);
}

Tensor Kernels::attend_cached(const Tensor& queries, const Tensor& kv,
                              const AttentionOptions& options) const {
  return attention(queries, kv, options).output;
}

Tensor Kernels::attend_backward(const Tensor& doutput, const Tensor& qkv, const Attended& attended,
                                const AttentionOptions& options) const {
  const HeadLayout& layout = options.layout;
  const int64_t length = qkv.size(1);
  const auto all = KeysAndValues::from(kv_of(qkv, layout), layout);
  const KeysAndValues sums{all.k.new_zeros(all.k.sizes()), all.v.new_zeros(all.v.sizes())};
  Tensor dqkv = qkv.new_empty(qkv.sizes());

  for (int64_t begin = 0; begin < length; begin += kQueryBlock) {
    const int64_t end = std::min(begin + kQueryBlock, length);
    const QueryBlock block(options, begin, end);
    const auto rows = [&](const Tensor& x) { return by_head(x, layout.head_dim).slice(2, begin, end); };
    const auto [k, v] = all.between(block.first_key(), end);
    const auto [dk, dv] = sums.between(block.first_key(), end);
    const Tensor q = fp32_copy(rows(queries_of(qkv, layout)));
    const Tensor dout = fp32_copy(rows(doutput));

    // The softmax's gradient needs rowsum(P * dP), which equals rowsum(dO * O).
    const Tensor dot = fp32_copy(rows(attended.output)).mul_(dout).sum(3, /*keepdim=*/true);
    const Tensor p = block.scores(q, k);
    const Tensor slope = options.softcap > 0 ? to_softcap_slope(p.clone(), options.softcap) : Tensor();
    p.sub_(attended.logsumexp.slice(2, begin, end).unsqueeze(3)).exp_();
    const Tensor dp = block.ungrouped(block.grouped(dout).bmm(v.transpose(1, 2)));
    block.drop(dp, length);
    const Tensor dscores = block.grouped(dp.sub_(dot).mul_(p).mul_(options.scale));
    if (slope.defined()) dp.mul_(slope);
    block.drop(p, length);

    dv.add_(block.grouped(p).transpose(1, 2).bmm(block.grouped(dout)));
    dk.add_(dscores.transpose(1, 2).bmm(block.grouped(q)));
    rows(queries_of(dqkv, layout)).copy_(block.ungrouped(dscores.bmm(k)));
  }
  const auto halves = by_head(kv_of(dqkv, layout), layout.head_dim).chunk(2, 1);
  halves[0].copy_(sums.k.view_as(halves[0]));
  halves[1].copy_(sums.v.view_as(halves[1]));
  return dqkv;
}

int64_t Kernels::attention_scratch(int64_t batch, int64_t length, const AttentionOptions& options,
                                   at::ScalarType /*dtype*/) const {
  const auto [heads, kv_heads, head_dim] = options.layout;
  const int64_t keys = kv_heads * length * head_dim;  // Keys, values and their gradients, and one addend.
  const int64_t seen = options.window > 0 ? std::min(length, options.window + kQueryBlock) : length;
  // p with q, dp with dout, and a soft cap's slope.
  const int64_t block =
      heads * std::min(length, kQueryBlock) * ((options.softcap > 0 ? 3 : 2) * seen + 2 * head_dim);
  return 4 * batch * (4 * keys + keys / length * seen + block);
}

// RoPE (Su et al., 2021): in each query and key head, channels j and j + half are a point (a, b), which
// becomes (a cos - b sin, b cos + a sin).
void Kernels::rotate(const Tensor& qkv, const HeadLayout& layout, const Tensor& cos, const Tensor& sin,
                     bool inverse) const {
  const int64_t half = cos.size(1);
  const auto tile = [&](const Tensor& heads, const Tensor& c, const Tensor& s) {
    const Tensor first = heads.narrow(3, 0, half);
    const Tensor second = heads.narrow(3, half, half);
    const Tensor a = fp32_copy(first);
    const Tensor b = fp32_copy(second);
    first.copy_((a * c).sub_(b * s));
    second.copy_(b.mul_(c).add_(a.mul_(s)));
  };
  const Tensor rotated = qkv.unflatten(2, {-1, layout.head_dim}).narrow(2, 0, layout.heads + layout.kv_heads);
  const auto per_position = [&](const Tensor& table) { return table.view({-1, 1, 1, half}); };
  by_tiles(tile, rotated.transpose(0, 1), per_position(cos), per_position(inverse ? sin.neg() : sin));
}

}  // namespace baton
