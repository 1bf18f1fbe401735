#pragma once

// A fault in a program's own code must be found where it is made, or the next layer would get the blame.

#include <baton/layer.h>

namespace baton::modules {

// The text of the exception that is being handled, whatever its type, without a stack trace.
std::string what_was_thrown();

// Throws unless a layer's output can travel to another rank.
void require_tensors(const Payload& output, at::Device device);

// A layer with its passes written out, held to the rules of layer.h. One that `gives_loss` has no output.
LayerSpec with_checks(LayerSpec spec, bool gives_loss);

}  // namespace baton::modules
