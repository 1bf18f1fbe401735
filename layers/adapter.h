#pragma once

// A low-rank adapter beside a frozen linear layer (LoRA; Hu et al., 2021):
//
//   h = scale * dropout(x) A^T      [rows, r]
//   y += h B^T                      on the columns of y that belong to its module
//
// A fused linear layer has one for each of transformers' modules. Tensor ranks divide B in a column-parallel
// layer and A in a row-parallel one. The other matrix is whole on each rank, which finds a partial sum of its
// gradient, so an adapter needs no communication of its own.

#include <optional>

#include "configs/lora.h"
#include "layers/dropout.h"

namespace baton::layers {

class Adapter {
 public:
  // Its place in its linear layer. All sizes but the last two are of all tensor ranks together.
  struct Place {
    bool is_row_parallel;
    int64_t in;
    std::vector<int64_t> out;  // The sections of the output that it adds to.
    IndexRange own_inputs;
    IndexRange columns;  // Of this rank's output.
  };

  Adapter(Builder& builder, const NamedModule& module, const Place& place);

  void forward(const at::Tensor& x, const at::Tensor& y, Tape& tape) const;           // Adds to y.
  void backward_input(const at::Tensor& dy, const at::Tensor& dx, Tape& tape) const;  // Adds to dx.
  void backward_weight(const at::Tensor& dy, const at::Tensor& x, Tape& tape) const;

  LayerCost cost() const;
  int64_t hidden_bytes() const { return gpt_.bytes(gpt_.model.lora.r); }  // Of h, and of its gradient.
  int64_t scratch() const;

 private:
  at::Tensor dropped(const at::Tensor& x, const Tape& tape) const;
  at::Tensor own_columns(const at::Tensor& y) const;

  const GptContext& gpt_;
  Place place_;
  DropoutSite dropout_;
  Weight a_;
  Weight b_;
};

}  // namespace baton::layers
