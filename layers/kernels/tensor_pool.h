#pragma once

// A caching allocator for CPU tensors. LibTorch has one CPU allocator for the whole process, so this pool is
// process-wide too. Thread-safe.

#include <cstdint>

namespace baton::tensor_pool {

// Makes the pool LibTorch's CPU allocator. The memory of a freed tensor is then cached for the next tensor of
// its size, so that a step in the steady state causes no page faults.
void install();

// Bytes that live tensors have asked for: now, and at most since `reset_peak`.
int64_t live_bytes();
int64_t peak_bytes();
void reset_peak();

// Returns the cached memory to the system.
void trim();

}  // namespace baton::tensor_pool
