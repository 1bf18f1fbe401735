#pragma once

#include "launcher/placement.h"

namespace baton {

// For Job::advise_on_memory: what the plan expected of a rank that ran out, and a layout that fits.
// `capacity` is what the poorest rank had free at the start, or 0 if that is unknown.
Job::MemoryAdvice memory_advice(const Config& config, const Plan& plan,
                                std::shared_ptr<const Kernels> kernels, int ranks, int64_t capacity);

}  // namespace baton
