#pragma once

#include <memory>

namespace baton {

class Kernels;

// The tuned kernels for CUDA tensors. They queue work on the current stream and never wait for it, and they
// flush denormal numbers to zero. Their name and their scratch sizes are available without a GPU.
//
// Without `deterministic`, attention's backward pass adds in no fixed order. That is faster, but the bits
// then vary from run to run.
std::shared_ptr<const Kernels> cuda_kernels(bool deterministic);

}  // namespace baton
