// Chooses between fused and unfused attention, and implements the unfused path. B is the batch, S the length
// and D the head size. That path takes one block of queries at a time, against the keys from the start of its
// window to its end, with batched GEMMs on either side of a softmax kernel (device/softmax.h):
//
//   forward    P = softmax(scale * Q K^T, masked)      O = dropout(P) V
//   backward   dP = dropout(dO V^T)                    dS = P * (dP - rowsum(dO * O))
//              dQ = scale * dS K     dK += scale * dS^T Q     dV += dropout(P)^T dO
//
// Both paths save only the output and each query's logsumexp, and recompute P in the backward pass.

#include "layers/kernels/cuda/attention.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "layers/kernels/cuda/call.h"

namespace baton::gpu {

using at::Tensor;

namespace {

// [B, S, heads x D] seen as [B, heads, S, D], and back.
Tensor by_head(const Tensor& x, int64_t head_dim) { return x.unflatten(2, {-1, head_dim}).transpose(1, 2); }
Tensor by_token(const Tensor& x) { return x.transpose(1, 2).flatten(2); }

CausalAttention views_of(const Tensor& qkv, const AttentionOptions& options) {
  const auto [heads, kv_heads, head_dim] = options.layout;
  TORCH_CHECK(kv_heads > 0 && heads % kv_heads == 0, heads, " query heads cannot share ", kv_heads,
              " key heads");
  const auto parts = by_head(qkv, head_dim).split_with_sizes({heads, kv_heads, kv_heads}, 1);
  const int64_t window = options.window < qkv.size(1) ? options.window : 0;
  return {parts[0], parts[1], parts[2], options.scale, options.sequences, window};
}

// Variable-length attention takes the samples of a packed batch end to end, as one.
Tensor fused_rows(const Tensor& x, const AttentionOptions& options) {
  return options.document_starts.defined() ? aligned(x).view({1, -1, x.size(2)}) : aligned(x);
}

// Reshapes logsumexp [B, heads, S] to [rows, heads, B x S / rows], keeping the order of the tokens.
Tensor with_rows(const Tensor& logsumexp, int64_t rows) {
  return aligned(
      logsumexp.transpose(0, 1).reshape({logsumexp.size(1), rows, -1}).transpose(0, 1).contiguous());
}

// Flash attention's backward pass pads each sequence, which for very short ones takes more memory than the
// scores of the unfused path.
constexpr int64_t kSequencePadding = 128;
constexpr int64_t kLeastMeanSequence = 16;

// Why no fused kernel applies, in words for the user, or nothing if one does.
std::string_view obstacle_to_fusing(const Gpu& gpu, const CausalAttention& views,
                                    const AttentionOptions& options) {
  const int64_t head_dim = options.layout.head_dim;
  if (views.q.scalar_type() == at::kFloat)
    return "the precision is fp32, and flash attention takes bf16 or fp16";
  // A fused kernel would draw its own dropout mask, and that mask would depend on the parallel layout.
  if (options.dropout.active()) return "model.attention_dropout is not 0";
  if (options.softcap != 0) return "model.attention_softcap is not 0";
  if (options.sparse_block != 0) return "model.sparse_attention is on";
  if (head_dim % 8 != 0 || head_dim > 256) return "the head size is not a multiple of 8 up to 256";
  if (options.document_starts.defined()) {
    TORCH_CHECK(views.is_packed(), "a GPU's attention got documents without their cu_seqlens");
    if (views.q.size(2) < kLeastMeanSequence * views.sequence_count())
      return "a micro-batch's documents average under 16 tokens";
  }
  return gpu.can_fuse(views) ? "" : "flash attention does not take this shape on this GPU";
}

// The operands of a fused kernel, if one applies.
std::optional<CausalAttention> fused_views(const Gpu& gpu, const Tensor& qkv,
                                           const AttentionOptions& options) {
  if (qkv.size(1) == 1) return std::nullopt;  // There is nothing to gain.
  CausalAttention views = views_of(fused_rows(qkv, options), options);
  const std::string obstacle(obstacle_to_fusing(gpu, views, options));
  if (obstacle.empty()) return views;
  gpu.slow_paths().note(obstacle, "attention takes the slower, unfused path, because " + obstacle);
  return std::nullopt;
}

constexpr int64_t kLongestBlock = 256;

// The most keys that a block of queries meets. Its first key is rounded down to a whole pack, for alignment.
int64_t most_keys(int64_t length, const AttentionOptions& options) {
  return options.window > 0 ? std::min(length, options.window + kLongestBlock + kPack) : length;
}

// The number of queries in a block. A block also computes the masked scores above its diagonal, so a very
// long one wastes work.
int64_t block_length(const Gpu& gpu, int64_t batch, int64_t heads, int64_t keys) {
  const auto fitting =
      static_cast<uint64_t>(gpu.tile_elements() / 8 / std::max<int64_t>(batch * heads * keys, 1));
  return std::min(keys,
                  std::clamp<int64_t>(static_cast<int64_t>(std::bit_floor(fitting)), 16, kLongestBlock));
}

// With G query heads for each key head, a block of n queries is G x n rows of one batched product.
class UnfusedAttention {
 public:
  UnfusedAttention(const Call& call, const CausalAttention& views, const AttentionOptions& options)
      : call_(call),
        options_(options),
        q_(views.q),
        k_(views.k.contiguous().flatten(0, 1)),
        v_(views.v.contiguous().flatten(0, 1)),
        document_starts_(options.document_starts.defined() ? options.document_starts.to(at::kLong)
                                                           : Tensor()),
        length_(q_.size(2)),
        step_(block_length(call.gpu(), q_.size(0), q_.size(1), most_keys(length_, options))) {}

  Kernels::Attended forward() {
    const int64_t batch = q_.size(0), heads = q_.size(1), head_dim = q_.size(3);
    const Kernels::Attended result{call_.empty({batch, length_, heads * head_dim}),
                                   call_.empty({batch, heads, length_}, at::kFloat)};
    const Tensor scores = buffer(at::kFloat), probabilities = buffer(q_.scalar_type());
    while (advance()) {
      const Tensor q = read_block(q_), out = call_.empty(q.sizes());
      call_.multiply(q, transposed(visible(k_)), tile(scores), {.scale = options_.scale});
      call_.launch(
          Softmax{describe(scores), call_.values(probabilities), result.logsumexp.data_ptr<float>()});
      call_.multiply(tile(probabilities), visible(v_), out);
      write_block(out, by_head(result.output, head_dim));
    }
    return result;
  }

  void backward(const Tensor& doutput, const Kernels::Attended& attended, const CausalAttention& gradients) {
    const int64_t head_dim = q_.size(3);
    const Tensor scores = buffer(at::kFloat), dprobabilities = buffer(at::kFloat);
    const Tensor probabilities = buffer(q_.scalar_type()), dscores = buffer(q_.scalar_type());
    const Tensor dk = k_.new_zeros(k_.sizes(), at::kFloat), dv = v_.new_zeros(v_.sizes(), at::kFloat);
    while (advance()) {
      const Tensor q = read_block(q_), dout = read_block(by_head(doutput, head_dim)),
                   dq = call_.empty(q.sizes());
      call_.multiply(q, transposed(visible(k_)), tile(scores), {.scale = options_.scale});
      call_.multiply(dout, transposed(visible(v_)), tile(dprobabilities));
      call_.launch(SoftmaxBackward{.tile = describe(scores),
                                   .head_dim = head_dim,
                                   .output = call_.values(attended.output, q_.numel()),
                                   .doutput = call_.values(doutput, q_.numel()),
                                   .logsumexp = call_.array(attended.logsumexp, q_.numel() / head_dim),
                                   .dprobabilities = dprobabilities.data_ptr<float>(),
                                   .probabilities = call_.values(probabilities),
                                   .dscores = call_.values(dscores)});
      call_.multiply(transposed(tile(probabilities)), dout, visible(dv), {.accumulate = true});
      call_.multiply(transposed(tile(dscores)), q, visible(dk),
                     {.scale = options_.scale, .accumulate = true});
      call_.multiply(tile(dscores), visible(k_), dq, {.scale = options_.scale});
      write_block(dq, gradients.q);
    }
    gradients.k.copy_(dk.view_as(gradients.k));
    gradients.v.copy_(dv.view_as(gradients.v));
  }

 private:
  bool advance() {
    begin_ = end_;
    end_ = std::min(end_ + step_, length_);
    first_key_ = options_.first_key_in_window(begin_) / kPack * kPack;
    return begin_ < end_;
  }

  // Between this block's rows of a [B, heads, S, D] view, and [B x kv_heads, G x n, D].
  Tensor read_block(const Tensor& x) const {
    return x.slice(2, begin_, end_).contiguous().view({k_.size(0), -1, x.size(3)});
  }
  void write_block(const Tensor& rows, const Tensor& x) const {
    const Tensor destination = x.slice(2, begin_, end_);
    destination.copy_(rows.view_as(destination));
  }
  Tensor visible(const Tensor& keys) const { return keys.slice(1, first_key_, end_); }
  int64_t key_count() const { return end_ - first_key_; }

  // `buffer` has room for the largest block's scores. `tile` views it as this block's [B x kv_heads, G x n,
  // keys].
  Tensor buffer(at::ScalarType dtype) const {
    return call_.empty({q_.size(0) * q_.size(1) * step_ * padded(most_keys(length_, options_))}, dtype);
  }
  Tensor tile(const Tensor& storage) const {
    const int64_t rows = q_.size(0) * q_.size(1) / k_.size(0) * (end_ - begin_), stride = padded(key_count());
    return storage.as_strided({k_.size(0), rows, key_count()}, {rows * stride, stride, 1});
  }

  ScoreTile describe(const Tensor& scores) const {
    return {.batch = q_.size(0),
            .heads = q_.size(1),
            .length = length_,
            .queries = end_ - begin_,
            .first_key = first_key_,
            .keys = key_count(),
            .stride = padded(key_count()),
            .softcap = static_cast<float>(options_.softcap),
            .window = options_.window,
            .document_starts = call_.array<int64_t>(document_starts_, q_.size(0) * length_),
            .sparse_block = options_.sparse_block,
            .sparse_global = options_.sparse_global,
            .mask = options_.dropout,
            .first_head = options_.first_head,
            .scores = scores.data_ptr<float>()};
  }

  const Call& call_;
  const AttentionOptions& options_;
  Tensor q_;
  Tensor k_, v_;  // [B x kv_heads, S, D]
  Tensor document_starts_;
  int64_t length_, step_;
  int64_t begin_ = 0, end_ = 0, first_key_ = 0;
};

// The fewest sequences, real and empty, for which all thread blocks of the backward pass run at once.
int64_t padded_sequence_count(int64_t processors, int64_t real, int64_t heads) {
  const int64_t most_blocks_per_head = std::max<int64_t>(processors / (real * heads), 1);
  return std::max(real, divide_up(processors, heads * most_blocks_per_head));
}

}  // namespace

PackedSequences sequences_for_one_wave(const CausalAttention& a, int64_t processors) {
  const int64_t real = a.sequence_count(), length = a.q.size(2);
  const int64_t all = padded_sequence_count(processors, real, a.q.size(1));
  if (a.is_packed() && all == real) return a.sequences;

  // The last bound is repeated for each empty sequence.
  const Tensor index = at::arange(all + 1, a.q.options().dtype(at::kInt)).clamp_max_(real);
  if (a.is_packed()) return {a.sequences.cu_seqlens.index_select(0, index), a.sequences.max_seqlen};
  return {index.mul_(length), length};
}

Kernels::Attended attend(const Gpu& gpu, const Tensor& qkv, const AttentionOptions& options) {
  const Call call(gpu, qkv);
  const auto views = fused_views(gpu, qkv, options);
  if (!views) return UnfusedAttention(call, views_of(aligned(qkv), options), options).forward();
  const auto [output, logsumexp] = gpu.attend(*views);
  return {by_token(output).contiguous().view({qkv.size(0), qkv.size(1), -1}),
          with_rows(logsumexp, qkv.size(0))};
}

Tensor attend_backward(const Gpu& gpu, const Tensor& doutput, const Tensor& qkv,
                       const Kernels::Attended& attended, const AttentionOptions& options) {
  const Call call(gpu, qkv);
  const auto views = fused_views(gpu, qkv, options);
  if (!views) {
    Tensor dqkv = call.empty(qkv.sizes());
    UnfusedAttention(call, views_of(aligned(qkv), options), options)
        .backward(doutput, attended, views_of(dqkv, options));
    return dqkv;
  }
  const auto heads_of = [&](const Tensor& x) {
    return by_head(fused_rows(x, options), options.layout.head_dim);
  };
  const auto [dq, dk, dv] =
      gpu.attend_backward(*views, heads_of(doutput),
                          {heads_of(attended.output), with_rows(attended.logsumexp, views->q.size(0))});
  return at::cat({by_token(dq), by_token(dk), by_token(dv)}, 2).view(qkv.sizes());
}

// The larger of the two paths' needs, since the GPU and a batch's documents decide between them.
int64_t attention_scratch(const Gpu& gpu, int64_t batch, int64_t length, const AttentionOptions& options,
                          at::ScalarType dtype) {
  const auto [heads, kv_heads, head_dim] = options.layout;
  const auto size = static_cast<int64_t>(c10::elementSize(dtype));
  const int64_t queries = batch * heads * length * head_dim, keys = batch * kv_heads * length * head_dim;
  const int64_t seen = most_keys(length, options),
                rows = batch * heads * block_length(gpu, batch, heads, seen);
  const int64_t blocks = 2 * (4 + size) * (rows * padded(seen) + keys) + 3 * size * rows * head_dim;
  // To add in a fixed order, flash attention keeps a separate fp32 dq for each thread block that works on a
  // head. It pads that dq for each sequence, and documents may be short.
  constexpr int64_t kProcessors = 132;  // An H100's.
  const int64_t sequences = padded_sequence_count(kProcessors, batch, heads);
  const int64_t whole_rows =
      divide_up(kProcessors, sequences * heads) * (queries + sequences * kSequencePadding * heads * head_dim);
  const int64_t documents =
      options.sequences.max_seqlen > 0 ? (1 + kSequencePadding / kLeastMeanSequence) * queries : 0;
  const int64_t fused = 3 * size * queries + 4 * std::max(whole_rows, documents) + 2 * size * keys;
  return dtype == at::kFloat || options.softcap != 0 ? blocks : std::max(blocks, fused);
}

}  // namespace baton::gpu
