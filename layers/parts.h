#pragma once

// The pieces that layers are made of. Each has the three passes of a Layer, and estimates of them: `cost`,
// and a `tally_` for each pass, which counts the tensors that it makes and releases.

#include <string>

#include "layers/builder.h"
#include "layers/estimate.h"
#include "layers/tape.h"

namespace baton::layers {

// A [rows, columns] weight, and its bias, as `method` starts them.
ParameterSpec matrix_spec(const ModelConfig& model, const std::string& name, int64_t rows, int64_t columns,
                          InitMethod method);
ParameterSpec bias_spec(const std::string& name, int64_t rows, int64_t columns, InitMethod method);

// `spec`, which tensor ranks divide as `split` says.
ParameterSpec divided(ParameterSpec spec, TensorSplit split = {});

// How many weights of one shape a part has, and the rows that the estimates of each are for.
struct Stack {
  int64_t experts = 0;  // 0 is a plain weight, with no dimension for them.
  int64_t rows = 0;
};

// y = x w^T + bias. Tensor ranks divide its outputs, and then each finds a term of dx; or its inputs, and
// then each finds a term of y.
class Linear {
 public:
  enum class Divide { Outputs, Inputs };
  struct Shape {
    int64_t in;
    std::vector<int64_t> out;  // In sections, of which each is divided.
    bool bias;
    InitMethod method;
    Divide divide;
  };

  Linear(Builder& builder, const std::string& name, const Shape& shape, const Stack& stack);

  at::Tensor forward(const at::Tensor& x, Tape& tape) const;
  at::Tensor backward_input(const at::Tensor& dy, Tape& tape) const;  // Leaves x and dy pending.
  void backward_weight(Tape& tape) const;

  int64_t input_bytes() const { return gpt_.bytes(stack_.rows, in_); }
  int64_t output_bytes() const { return gpt_.bytes(stack_.rows, out_); }
  LayerCost cost() const;
  void estimate_forward(MemoryEstimator& memory) const { memory.make(output_bytes(), scratch(stack_.rows)); }
  void estimate_backward_input(MemoryEstimator& memory) const { memory.make(input_bytes(), scratch(stack_.rows)); }
  // The part of the scratch that does not grow with the rows stands for the weight, which is not read here.
  void estimate_backward_weight(MemoryEstimator& memory) const { memory.make(0, scratch(stack_.rows) - scratch(0)); }

 private:
  int64_t scratch(int64_t rows) const { return gpt_.kernels->linear_scratch(rows, in_, out_, gpt_.dtype); }
  at::Tensor in_use(const at::Tensor& stacked, const Tape& tape) const;

  const Gpt& gpt_;
  Stack stack_;
  int64_t in_;  // This rank's, like `out_`.
  int64_t out_;
  bool adds_bias_ = true;
  const Parameter* weight_;
  const Parameter* bias_;
};

// LayerNorm or RMSNorm over the hidden features.
class Norm {
 public:
  Norm(Builder& builder, const std::string& name);

  at::Tensor forward(const at::Tensor& x, Tape& tape) const;
  // dx, plus `residual` where that is defined.
  at::Tensor backward_input(const at::Tensor& dy, const at::Tensor& residual, Tape& tape) const;
  void backward_weight(Tape& tape) const;

  int64_t pending_bytes() const { return vectors() * 4 * gpt_.model.hidden_size; }
  LayerCost cost() const;
  void estimate_forward(MemoryEstimator& memory) const;
  void estimate_backward_input(MemoryEstimator& memory) const;

 private:
  bool centers() const { return gpt_.model.norm == NormKind::LayerNorm; }
  int64_t vectors() const { return centers() ? 2 : 1; }  // Of parameters, and of statistics.
  int64_t statistics_bytes() const { return vectors() * 4 * gpt_.tokens(); }

  const Gpt& gpt_;
  const Parameter* gain_;
  const Parameter* bias_;
};

// One place where dropout applies. Its mask is a function of the sample, so nothing is saved.
class DropoutSite {
 public:
  DropoutSite(const Builder& builder, const std::string& name, double probability);

  bool enabled() const { return probability_ > 0; }
  Dropout on(const MicroBatch& batch) const;

  // Forward and backward alike. Returns `x` itself when there is nothing to drop.
  at::Tensor apply(const at::Tensor& x, const Tape& tape) const;

  // Of one application to the hidden features.
  double cost() const;
  int64_t result_bytes() const { return enabled() ? gpt_.bytes(gpt_.model.hidden_size) : 0; }

 private:
  const Gpt& gpt_;
  double probability_;
  uint64_t stream_;
};

}  // namespace baton::layers
