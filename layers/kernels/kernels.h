#pragma once

#include <ATen/core/Tensor.h>
#include <baton/model_config.h>
#include <baton/spec.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "layers/kernels/philox.h"
#include "layers/kernels/sequences.h"

namespace baton {

// A [B, S, (heads + 2 kv_heads) x head_dim] tensor holds all query heads, then the keys, then the values.
// Consecutive query heads share a key and value head.
struct HeadLayout {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
};

// Query i sees key j if j <= i, j >= document_starts[b, i] where that is defined, i - j < window where that
// is not 0, and, where `sparse_block` is not 0, i and j lie in one block or j < sparse_global.
struct AttentionOptions {
  HeadLayout layout;
  double scale = 1;
  double softcap = 0;  // Where it is not 0, a scaled score x becomes softcap tanh(x / softcap).
  int64_t window = 0;
  at::Tensor document_starts;
  PackedSequences sequences;  // The same documents, which a GPU needs for its fused kernel.
  int64_t sparse_block = 0;
  int64_t sparse_global = 0;
  Dropout dropout;  // On the probabilities; the element of head h is ((first_head + h) x S + i) x S + j.
  int64_t first_head = 0;  // Where these heads start among those of all tensor ranks.

  int64_t first_key_in_window(int64_t query) const {
    return window > 0 && query >= window ? query - window + 1 : 0;
  }
};

struct NormOptions {
  NormKind kind = NormKind::LayerNorm;
  double eps = 0;
  float gain_offset = 0;  // Added to each gain, in fp32.

  // Whether a GPU sums the gradients of the gain and the bias in the pass that finds dx. The bits are the
  // same either way. Without a value, it chooses by the sizes.
  std::optional<bool> fuses_sums;
};

// One update, in order: g = clamp(gradient x gradient_scale, +-clip_value) + l2 x w; the moments;
// w = w x decay - step_size x m / (sqrt(v) x inverse_sqrt_correction + eps).
struct AdamStep {
  float gradient_scale = 1;
  float clip_value = 0;  // 0 is off.
  float l2 = 0;
  float decay = 1;
  double beta1 = 0;
  double beta2 = 0;
  float step_size = 0;
  float inverse_sqrt_correction = 1;
  float eps = 0;
};

// One pipeline stage's part of the vocabulary. The parts are called in ascending order without `backward`, up
// to the last, which gives the loss. With `backward` the last is called only once, and then the others in
// descending order, of which the first gives dx. The bits are those of one call for the whole vocabulary.
struct VocabularyPart {
  IndexRange sections;  // Of the kernels' `head_sections`.
  at::Tensor softmax;   // From the call before, like the next.
  at::Tensor later_dx;
};

// What the fused cross-entropy is to compute beside the loss.
struct LossOptions {
  double loss_weight = 1;  // The gradients are those of the loss times this.
  at::Tensor dw;           // Added to where it is defined, like `dbias`.
  at::Tensor dbias;
  bool backward = dw.defined();  // Whether to find dx and those two.

  // [rows] fp64. Where it is defined, it receives the log-probability of each target, or 0 for one that does
  // not count.
  at::Tensor log_probabilities;

  double softcap = 0;  // Where it is not 0, a logit x becomes softcap tanh(x / softcap).

  // The gradients also count this times each counted row's logsumexp^2, which the loss itself leaves out. In
  // them, that multiplies the softmax by 1 + 2 z_loss logsumexp.
  double z_loss = 0;

  std::optional<VocabularyPart> part;

  // How many ranks divide each sample's positions. They do so to save memory, so the tuned CPU kernel makes
  // its tile of logits shorter in proportion.
  int64_t sequence_size = 1;
};

struct LossResult {
  at::Tensor loss;     // An fp64 scalar: the sum over the rows whose target is not negative.
  at::Tensor dx;       // From a later part of the vocabulary, a partial sum in fp32.
  at::Tensor softmax;  // Only from a part: what is known so far of each row's softmax.
};

// The operations that layers and optimizers are made of. This class holds the portable form of each, in
// ATen, which runs on any device and is the reference; a tuned set overrides those that it does better.
//
// Tensors are contiguous, with any leading dimensions before the features. Activations and weights share
// the compute dtype (fp32, bf16 or fp16); sums are taken in fp32, and gradients of weights are fp32. A bias,
// and its gradient, may be undefined. The same arguments give the same bits, wherever they lie in memory.
class Kernels {
 public:
  virtual ~Kernels() = default;

  // Names all that the bits depend on, such as "portable" or "tuned AVX2".
  virtual std::string name() const;

  // A line for the user about each slow path that has stood in for a fast one since the last call.
  virtual std::vector<std::string> take_slow_paths() const { return {}; }

  // x w^T + bias, for w of [out, in]; its gradient by x; and by w and bias, which are added to.
  virtual at::Tensor linear(const at::Tensor& x, const at::Tensor& w, const at::Tensor& bias) const;
  virtual at::Tensor linear_backward_input(const at::Tensor& dy, const at::Tensor& w) const;
  virtual void linear_backward_weight(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& dw,
                                      const at::Tensor& dbias) const;

  // The sum of the rows of x, [features] fp32, which is a bias's gradient.
  virtual at::Tensor sum_rows(const at::Tensor& x) const;

  // c += a b, for an adapter's narrow products. These are matrices that need not be contiguous: each may be
  // some columns of a wider one, and `a` and `b` may be transposed. `c` is in their dtype or in fp32.
  virtual void add_product(const at::Tensor& c, const at::Tensor& a, const at::Tensor& b) const;

  // scale x x^T + shift I, in the dtype of x, which may be transposed. It is symmetric, so a tuned form
  // computes only one triangle.
  virtual at::Tensor gram(const at::Tensor& x, double scale, double shift) const;

  // The `count` values, flat, that some NF4 records stand for. `records` is uint8, with a row for each.
  virtual at::Tensor expand_nf4(const at::Tensor& records, int64_t count, at::ScalarType dtype) const;

  // Adds each row of `dy` to the row of `dw` that its id names, in a fixed order.
  virtual void embedding_backward(const at::Tensor& dy, const at::Tensor& ids, const at::Tensor& dw) const;

  struct Normalized {
    at::Tensor y;
    at::Tensor mean;  // [rows] fp32; undefined for RMSNorm, which also has no bias.
    at::Tensor rstd;  // [rows] fp32
  };
  struct NormGradients {
    at::Tensor dx;
    at::Tensor dgain;  // [features] fp32
    at::Tensor dbias;  // Undefined for RMSNorm.
  };
  virtual Normalized norm(const at::Tensor& x, const at::Tensor& gain, const at::Tensor& bias,
                          const NormOptions& options) const;
  // `residual`, where defined, is added to dx before it is rounded.
  virtual NormGradients norm_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& gain,
                                      const at::Tensor& mean, const at::Tensor& rstd,
                                      const at::Tensor& residual, const NormOptions& options) const;

  // A gated activation halves the features: activation(first half) x second half.
  virtual at::Tensor activate(const at::Tensor& x, Activation activation) const;
  virtual at::Tensor activate_backward(const at::Tensor& dy, const at::Tensor& x,
                                       Activation activation) const;

  // (a + b) + c, rounded once; `c` may be undefined.
  virtual at::Tensor add(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c) const;

  // x is [B, ...]. Its own backward pass.
  virtual at::Tensor dropout(const at::Tensor& x, const Dropout& dropout) const;

  // Turns channel j with j + r/2 in every query and key head, in place. `cos` and `sin` are [S, r/2] fp32.
  // With `inverse` it turns the other way, which is its backward pass.
  virtual void rotate(const at::Tensor& qkv, const HeadLayout& layout, const at::Tensor& cos,
                      const at::Tensor& sin, bool inverse) const;

  struct Attended {
    at::Tensor output;     // [B, S, heads x head_dim]
    at::Tensor logsumexp;  // [B, heads, S] fp32, of the scaled and capped scores
  };
  virtual Attended attend(const at::Tensor& qkv, const AttentionOptions& options) const;
  virtual at::Tensor attend_backward(const at::Tensor& doutput, const at::Tensor& qkv,
                                     const Attended& attended, const AttentionOptions& options) const;

  // For generation, without dropout: `queries` [B, T, heads x head_dim] are the last T of the S positions
  // whose keys and values are in `kv`, [B, S, 2 kv_heads x head_dim].
  virtual at::Tensor attend_cached(const at::Tensor& queries, const at::Tensor& kv,
                                   const AttentionOptions& options) const;

  // The cross-entropy of linear(x, w, bias), computed a tile of logits at a time.
  virtual LossResult head_loss(const at::Tensor& x, const at::Tensor& w, const at::Tensor& bias,
                               const at::Tensor& targets, const LossOptions& options) const;

  // The number of sections between which `head_loss` lets the vocabulary be divided into parts.
  virtual int64_t head_sections(int64_t /*vocabulary*/, const LossOptions& /*options*/) const { return 1; }

  // Each fused operation is two of the others in a row, and its portable form just calls them. A tuned set
  // may do both in one pass over memory.

  struct SummedGradient {
    at::Tensor dx;
    at::Tensor dbias;  // The sum of the rows of dx, after it was rounded.
  };
  virtual SummedGradient activate_backward_and_sum(const at::Tensor& dy, const at::Tensor& x,
                                                   Activation activation) const;

  struct Projected {
    at::Tensor y;
    at::Tensor activated;  // The tanh GELU of y, from before or after y was rounded.
  };
  virtual Projected linear_and_gelu_tanh(const at::Tensor& x, const at::Tensor& w,
                                         const at::Tensor& bias) const;

  struct NormalizedSum {
    at::Tensor sum;
    Normalized normalized;  // Of the sum after it was rounded.
  };
  virtual NormalizedSum add_and_norm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c,
                                     const at::Tensor& gain, const at::Tensor& bias,
                                     const NormOptions& options) const;

  // For the planner: the bytes of tensors that the backward form of each holds beside arguments and results.
  // `rowwise_scratch` is for a norm, a sum or a gated activation with `elements` results.
  virtual int64_t rowwise_scratch(int64_t elements, at::ScalarType dtype) const;
  virtual int64_t linear_scratch(int64_t rows, int64_t in, int64_t out, at::ScalarType dtype) const;
  virtual int64_t sum_rows_scratch(int64_t rows, int64_t features, at::ScalarType dtype) const;
  virtual int64_t attention_scratch(int64_t batch, int64_t length, const AttentionOptions& options,
                                    at::ScalarType dtype) const;
  virtual int64_t head_scratch(int64_t rows, int64_t hidden, int64_t vocabulary, const LossOptions& options,
                               at::ScalarType dtype) const;

  // The next two take flat fp32 tensors. An element's or a block's result does not depend on how much is
  // passed along with it, which lets replicas shard the work.

  // The fp64 sum of squares of each run of `block` elements; the last may be short.
  virtual at::Tensor block_sums_of_squares(const at::Tensor& x, int64_t block) const;

  // Updates `w`, `m` and `v` in place. `rounded`, where defined, receives the new `w` in its own dtype.
  virtual void adam(const AdamStep& step, const at::Tensor& w, const at::Tensor& gradient,
                    const at::Tensor& m, const at::Tensor& v, const at::Tensor& rounded) const;
};

}  // namespace baton
