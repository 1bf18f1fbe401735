#pragma once

// Where Baton's explicit passes meet autograd.

#include "layers/layer.h"

namespace baton::adapter {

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

}  // namespace baton::adapter
