#pragma once

// Helpers for running autograd inside a Layer, whose forward and backward passes the engine calls separately.

#include <baton/layer.h>

namespace baton::modules {

// Whether it is a plain array of numbers, in any order.
bool is_dense(const at::Tensor& tensor);

// The tensor detached, dense and contiguous, as a transport needs it. This also writes out the values of
// conjugated, negated and zero tensors, which LibTorch may represent by a flag alone.
at::Tensor as_plain(const at::Tensor& tensor);

at::Tensor zeros_without_memory(const at::Tensor& like);

// Push a list of any length onto the end of a layer's saved tensors, and pop it off again.
void push_group(Tensors& saved, const Tensors& group);
Tensors pop_group(Tensors& saved);

// The inputs of an autograd graph.
struct GraphInputs {
  Payload arguments;  // Copies of the input, which the program's code may overwrite.
  Tensors leaves;  // The leaves to differentiate by. Their values are replaced by zeros that take no memory.
};

// Floating-point arguments are cast to `dtype`, if there is one.
GraphInputs start_graph(const Payload& input, bool wants_gradients, std::optional<at::ScalarType> dtype);

struct GraphGradients {
  Payload of_inputs;  // Zeros for a leaf that the outputs do not depend on.
  Tensors of_others;  // Undefined in that case.
};

GraphGradients differentiate(const Tensors& outputs, const Tensors& output_gradients, const Tensors& leaves,
                             const Tensors& others = {});

}  // namespace baton::modules
