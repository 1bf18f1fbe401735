#pragma once

// The fake GPU is a GPU that is not there: a LibTorch device that computes with the CPU's operators, and is as
// unforgiving as a GPU. Its addresses cannot be read, its tensors do not mix with the host's, and what is
// queued beside the compute stream happens as late as the rules allow. tests/e2e/test_gpu.py runs on it.
//
// FAKE_GPU_CARDS    How many GPUs each process sees (1).
// FAKE_GPU_BYTES    A GPU's memory.
// FAKE_GPU_NO_BF16  Makes the GPUs old ones.
// FAKE_GPU_PLANT    A mistake to make; see accelerator.cpp.
// FAKE_GPU_TRACE    Prints a stack for each wait of the host.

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
at::Tensor behind(const at::Tensor& tensor);

// The same, for work that is queued: to release the tensor while this lives is a mistake.
at::Tensor borrow(const at::Tensor& tensor);

// streams.cpp
void install_streams();
at::Device current_gpu();
bool on_compute_stream();
void count_operation();

// Puts off work on the current stream until something depends on it. It is tried until it returns true.
void defer(std::function<bool()> work);

// Finishes the current stream's work, and counts a wait if the host had run ahead of the GPU.
void wait_for_stream(std::string_view reason);

}  // namespace baton::fake_gpu
