#pragma once

#include <memory>
#include <string>

#include "layers/parts.h"

namespace baton::layers {

// What a block adds to the residual stream: a function from [B, S, hidden] to the same. Its input and its
// output's gradient stay pending, and are the block's to count. Each tensor rank finds a term of y and of dx,
// which the block sums.
class Branch {
 public:
  virtual ~Branch() = default;

  virtual at::Tensor forward(const at::Tensor& x, Tape& tape) const = 0;
  virtual at::Tensor backward_input(const at::Tensor& dy, Tape& tape) const = 0;
  virtual void backward_weight(Tape& tape) const = 0;

  virtual void describe(LayerSpec& /*spec*/) const {}  // Adds its own traffic and statistics.
  virtual LayerCost cost() const = 0;
  virtual int64_t pending_bytes() const = 0;
  virtual bool keeps_gradient() const { return true; }  // Its output's gradient does stay pending.
  virtual void estimate_forward(MemoryEstimator& memory) const = 0;
  virtual void estimate_backward_input(MemoryEstimator& memory) const = 0;
  virtual void estimate_backward_weight(MemoryEstimator& memory) const = 0;
};

std::unique_ptr<Branch> make_attention(Builder& builder, const std::string& name, int64_t block);
std::unique_ptr<Branch> make_mlp(Builder& builder, const std::string& name, const Stack& stack);
std::unique_ptr<Branch> make_moe(Builder& builder, const std::string& name);

}  // namespace baton::layers
