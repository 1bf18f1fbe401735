#pragma once

// The memory of the device that a rank computes on, be it the CPU or a GPU.

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace baton {

inline std::span<std::byte> memory_of(const at::Tensor& contiguous) {
  return {static_cast<std::byte*>(contiguous.data_ptr()), contiguous.nbytes()};
}

// The most that this process's tensors have held there since `reset_peak_tensor_bytes`.
int64_t peak_tensor_bytes(at::Device device);
void reset_peak_tensor_bytes(at::Device device);

// Gives up the memory that is kept for later tensors.
void release_kept_memory(at::Device device);

// What no process has taken of a GPU's memory.
int64_t free_gpu_bytes(at::Device device);

}  // namespace baton
