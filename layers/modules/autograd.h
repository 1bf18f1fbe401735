#pragma once

// Where Baton's explicit passes meet autograd.

#include <baton/layer.h>

namespace baton::modules {

// Whether it is a plain array of numbers, in any order.
bool is_dense(const at::Tensor& tensor);

// Outside any graph, and with its values lying in order in its memory, as a transport takes them. LibTorch
// keeps some only as a flag: conjugates, negatives and zeros.
at::Tensor as_plain(const at::Tensor& tensor);

at::Tensor zeros_without_memory(const at::Tensor& like);

// Keep lists of any length at the end of what a layer saves.
void push_group(Tensors& saved, const Tensors& group);
Tensors pop_group(Tensors& saved);

// Where a graph starts.
struct Start {
  Payload arguments;  // Copies of the input, which the program's code may overwrite.
  Tensors leaves;     // Where their gradients come out. They hold only zeros, and no memory.
};

// Floating-point arguments are cast to `dtype`, if there is one.
Start start_graph(const Payload& input, bool wants_gradients, std::optional<at::ScalarType> dtype);

struct Differentials {
  Payload of_inputs;  // Zeros for a leaf that the outputs do not depend on.
  Tensors of_others;  // Undefined in that case.
};

Differentials differentiate(const Tensors& outputs, const Tensors& output_gradients, const Tensors& leaves,
                            const Tensors& others = {});

}  // namespace baton::modules
