#pragma once

#include <ATen/core/Tensor.h>
#include <baton/config.h>
#include <baton/process_group.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace baton {

constexpr at::ScalarType compute_dtype(Precision precision) {
  if (precision == Precision::Fp32) return at::kFloat;
  return precision == Precision::Fp16 ? at::kHalf : at::kBFloat16;
}

// What passes from one layer to the next, and back as its gradient: usually one tensor. A gradient has an
// entry for each tensor, which is undefined where no gradient flows.
struct Payload {
  Payload() = default;
  Payload(at::Tensor only) {  // NOLINT(google-explicit-constructor): a tensor is the usual payload.
    if (only.defined()) tensors.push_back(std::move(only));
  }
  explicit Payload(Tensors several, std::string json = {})
      : tensors(std::move(several)), metadata(std::move(json)) {}

  // The first, or an undefined one.
  at::Tensor tensor() const { return tensors.empty() ? at::Tensor() : tensors.front(); }

  Tensors tensors;
  std::string metadata;  // JSON text, or empty. Baton only carries it.
};

// Owned by the engine, which may replace both tensors between calls: a layer keeps the Parameter's address,
// not its tensors. Under ZeRO 3 `value` is defined only during `forward`, `backward_input` and `decode`.
struct Parameter {
  at::Tensor value;     // In the compute dtype, unless its spec has a storage type.
  at::Tensor gradient;  // fp32, of the same shape. Layers add to it. A frozen parameter has none.
};

// What every layer may know of the micro-batch that it works on. The shapes are a GPT's, for B samples of S
// positions.
struct MicroBatch {
  Payload inputs;               // [B, S] int64
  Payload targets;              // [B, S] int64; negative where the position does not count
  at::Tensor document_starts;   // [B, S] int32, the first position that each may attend to; or undefined
  int64_t first_sample = 0;     // Row b is sample `first_sample + b` of the run, which keys its dropout.
  bool training = true;         // If not, there is no dropout and no backward pass.
  bool recomputing = false;     // This forward pass has run before, so buffers must not change again.
  double loss_weight = 1;       // The derivative of the objective by one counted token's loss.
  double auxiliary_weight = 1;  // Likewise for an auxiliary loss on the whole micro-batch.

  // On a GPU, `document_starts` also comes in the form that variable-length attention takes: the start of
  // each document in the rows laid end to end, and then their end, in int32; and the longest document's
  // length.
  at::Tensor cu_seqlens;
  int64_t max_seqlen = 0;

  // [B, S] int64, each below S. Where it is undefined, the positions of every row count up from 0.
  at::Tensor position_ids;
};

// What one layer remembers of the text so far while it generates. For attention, `cache` is the KV cache.
struct DecodeState {
  int64_t position = 0;  // Tokens before the input. The caller advances it.
  Tensors cache;
};

// The maths of one unit, with its backward pass written out. A layer keeps nothing between calls, and the
// same arguments give the same bits, so the engine is free to interleave micro-batches and to recompute.
// Activations are contiguous and in the compute dtype. A layer never writes to its input or to the gradient
// that it is given. It takes `saved` and `pending` by value to release each tensor as soon as it can.
class Layer {
 public:
  struct Forward {
    Payload output;
    Tensors saved;
  };
  struct Backward {
    Payload input_gradient;  // Empty for the first layer.
    Tensors pending;
    at::Tensor loss;        // Only from the last layer.
    at::Tensor statistics;  // The values of `LayerSpec::statistics`, concatenated, in fp64.
  };

  virtual ~Layer() = default;

  // The first layer's `input` is `batch.inputs`. The last layer gives a loss, the sum over the counted
  // tokens as an fp64 scalar: as `output` when evaluating, and from `backward_input` when training, where
  // its `output` and `output_gradient` are empty.
  virtual Forward forward(const Payload& input, const MicroBatch& batch) const = 0;
  virtual Backward backward_input(const Payload& output_gradient, Tensors saved,
                                  const MicroBatch& batch) const = 0;
  virtual void backward_weight(Tensors pending, const MicroBatch& batch) const = 0;

  // Continues one text by T tokens: [1, T] ids or [1, T, hidden] in, [1, T, hidden] out. The last layer
  // gives the fp32 logits of the final position, [vocabulary].
  virtual at::Tensor decode(const at::Tensor& /*input*/, DecodeState& /*state*/) const {
    throw std::runtime_error("it has no way to continue a text");
  }
};

}  // namespace baton
