#pragma once

#include "launcher/runtime/placement.h"

namespace baton {

// For Job::advise_on_memory: what the plan expected of a rank that ran out, what took the memory, and a
// layout that fits if that was the tensors. `capacity` is what the rank with the least memory had free at the
// start, or 0 if that is unknown. Call it before the model is built.
Job::MemoryAdvice memory_advice(const Config& config, const Plan& plan, const Device& device, int ranks,
                                int64_t capacity);

}  // namespace baton
