#pragma once

// Normalization over the last dimension, of any width:
//
//   LayerNorm (Ba et al., 2016)          y = gain * (x - mean(x)) / sqrt(var(x) + eps) + bias
//   RMSNorm (Zhang and Sennrich, 2019)   y = gain * x / sqrt(mean(x^2) + eps)

#include <string>

#include "layers/builder.h"
#include "layers/estimate.h"
#include "layers/tape.h"

namespace baton::layers {

class Norm {
 public:
  // A token may have several rows of `features`, such as one for each head.
  Norm(Builder& builder, const std::string& name, int64_t features, int64_t rows_per_token = 1);

  at::Tensor forward(const at::Tensor& x, Tape& tape) const;  // [..., features] to the same
  // Gives dx, plus `residual` where that is defined. The same kernel finds the parameters' gradients, which
  // are small, so they are what stays pending.
  at::Tensor backward_input(const at::Tensor& dy, const at::Tensor& residual, Tape& tape) const;
  void backward_weight(Tape& tape) const;

  int64_t pending_bytes() const { return vectors() * 4 * features_; }
  LayerCost cost() const;
  void estimate_forward(MemoryEstimator& memory) const;
  void estimate_backward_input(MemoryEstimator& memory) const;

 private:
  bool centers() const { return gpt_.model.norm == NormKind::LayerNorm; }
  int64_t vectors() const { return centers() ? 2 : 1; }  // Of parameters, and also of saved statistics.
  int64_t statistics_bytes() const { return vectors() * 4 * rows_; }
  int64_t scratch() const { return gpt_.kernels->rowwise_scratch(rows_ * features_, gpt_.dtype); }

  const GptContext& gpt_;
  int64_t features_;
  int64_t rows_;  // In the micro-batch that the estimates are for.
  Weight gain_;
  Weight bias_;
};

}  // namespace baton::layers
