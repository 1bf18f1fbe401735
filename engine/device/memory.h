#pragma once

// Statistics and control of the allocator of the device that a rank computes on, whether the CPU or a GPU.

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace baton {

inline std::span<std::byte> memory_of(const at::Tensor& contiguous) {
  return {static_cast<std::byte*>(contiguous.data_ptr()), contiguous.nbytes()};
}

// The peak size of this process's tensors on `device` since `reset_peak_tensor_bytes`.
int64_t peak_tensor_bytes(at::Device device);
void reset_peak_tensor_bytes(at::Device device);

// Frees the memory that the allocators have cached for later tensors.
void release_kept_memory(at::Device device);

// The GPU's memory that no process has allocated.
int64_t free_gpu_bytes(at::Device device);

}  // namespace baton
