#pragma once

// A simulated GPU: a LibTorch device that computes with the CPU's operators, but fails on the mistakes that
// would fail on a real GPU. The host cannot read its memory, its tensors cannot be mixed with the host's, and
// work on any stream but the compute stream happens as late as CUDA's rules allow. tests/e2e/test_gpu.py runs
// on it. These environment variables control it:
//
//   FAKE_GPU_COUNT     how many GPUs each process sees (1)
//   FAKE_GPU_BYTES     each GPU's memory (8GiB)
//   FAKE_GPU_NO_BF16   if set, the GPUs have no bf16
//   FAKE_GPU_PLANT     a fault to inject; see accelerator.cpp
//   FAKE_GPU_TRACE     if set, prints a stack trace whenever the host waits for the GPU

#include <ATen/core/Tensor.h>
#include <c10/core/Allocator.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace baton::fake_gpu {

inline constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;

std::string setting(const char* name, const char* otherwise = "");
[[noreturn]] void die(std::string_view message);

// memory.cpp
void install_memory();
c10::Allocator& gpu_allocator();
c10::Allocator& pinned_allocator();
bool is_pinned(const at::Tensor& tensor);

// The memory behind a tensor, as a CPU tensor. One that is on the CPU is returned as it is.
at::Tensor host_view(const at::Tensor& tensor);

// The same, for queued work. Freeing the tensor while this view lives is reported as an error.
at::Tensor queued_host_view(const at::Tensor& tensor);

// streams.cpp
void install_streams();
at::Device current_gpu();
bool on_compute_stream();
void count_operation();

// Queues `work` on the current stream. It runs only when something depends on it, and is retried until it
// returns true.
void defer(std::function<bool()> work);

// Finishes the current stream's work, and counts a wait if the host had run ahead of the GPU.
void wait_for_stream(std::string_view reason);

}  // namespace baton::fake_gpu
