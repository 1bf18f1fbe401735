#pragma once

// QK-norm (Henry et al., 2020; Dehghani et al., 2023): a norm of the queries and one of the keys, before they
// are rotated. It bounds the attention scores. Qwen3 and Gemma 3 normalize each head by itself, and OLMo 2
// all heads together.

#include <array>
#include <string>

#include "layers/norm.h"

namespace baton::layers {

class QueryKeyNorm {
 public:
  // `name` is that of the attention.
  QueryKeyNorm(Builder& builder, const std::string& name);

  // Both work in place, on the fused projection [B, S, queries + keys + values] and on its gradient.
  void forward(const at::Tensor& qkv, Tape& tape) const;
  void backward_input(const at::Tensor& dqkv, Tape& tape) const;
  void backward_weight(Tape& tape) const;

  int64_t pending_bytes() const;
  LayerCost cost() const;
  LayerTraffic traffic() const;
  void estimate_forward(MemoryEstimator& memory) const;
  void estimate_backward_input(MemoryEstimator& memory) const;

 private:
  struct Section {
    IndexRange columns;  // In this rank's fused projection.
    Norm norm;

    // A view of those columns, as [B, S, rows, features].
    at::Tensor of(const at::Tensor& qkv) const;
  };

  static std::array<Section, 2> make_sections(Builder& builder, const std::string& name);

  const GptContext& gpt_;
  std::array<Section, 2> sections_;  // The queries, and then the keys.
};

}  // namespace baton::layers
