#pragma once

// Checks on what a user's layer returns. A mistake must be caught in the layer that makes it, or the error
// would name the next layer.

#include <baton/layer.h>

namespace baton::modules {

// The text of the exception that is being handled, whatever its type, without a stack trace.
std::string what_was_thrown();

// Throws unless a layer's output can travel to another rank.
void require_tensors(const Payload& output, at::Device device);

// Wraps a layer that implements its own backward pass, to check that it keeps the rules of layer.h. A layer
// that `gives_loss` needs no output.
LayerSpec with_checks(LayerSpec spec, bool gives_loss);

}  // namespace baton::modules
