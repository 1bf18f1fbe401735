#pragma once

#include <memory>

namespace baton {

class Kernels;

// The tuned kernels for CUDA tensors. They queue work on the current stream and never wait for it, and take
// denormal numbers for zero. Their name and their figures for the planner need no device.
//
// Without `deterministic`, attention's backward pass adds in any order, which is faster and gives up the same
// bits.
std::shared_ptr<const Kernels> cuda_kernels(bool deterministic);

}  // namespace baton
