#pragma once

#include <memory>

namespace baton {

class Kernels;

// The tuned kernels for CPU tensors, in the best instruction set that this CPU has. Their bits do not depend
// on the number of threads. They flush denormal numbers to zero.
std::shared_ptr<const Kernels> cpu_kernels();

// Whether this CPU multiplies bf16 faster than fp32. Without that, bf16 still works.
bool cpu_has_fast_bf16();

}  // namespace baton
