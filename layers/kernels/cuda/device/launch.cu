// The only device code that a CPU cannot run: the group of CUDA threads that pack.h describes, and the kernel
// launch. A group's sum has a fixed order. Each thread adds its own terms, a butterfly of shuffles adds up
// each warp, and a group of several warps adds their sums through shared memory.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstring>
#include <limits>
#include <stdexcept>
#include <string>

#include "layers/kernels/cuda/device/launch.h"

namespace baton::gpu {
namespace {

// A sum as the 32-bit words that shuffles and shared memory carry.
template <class Sum>
struct SumWords {
  static_assert(sizeof(Sum) % 4 == 0);
  static constexpr int kCount = sizeof(Sum) / 4;
  uint32_t words[kCount];

  static __device__ SumWords of(const Sum& sum) {
    SumWords result;
    memcpy(result.words, &sum, sizeof sum);
    return result;
  }
  __device__ Sum value() const {
    Sum sum;
    memcpy(&sum, words, sizeof sum);
    return sum;
  }
};

// Addition commutes, so every lane ends with the same bits.
template <class Sum>
__device__ __forceinline__ Sum sum_over_warp(Sum sum) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    SumWords<Sum> other = SumWords<Sum>::of(sum);
#pragma unroll
    for (uint32_t& word : other.words) word = __shfl_xor_sync(0xFFFFFFFF, word, distance);
    sum = sum + other.value();
  }
  return sum;
}

template <int Size, class T, bool Whole>
struct ThreadGroup : Memory<T, Whole> {
  static_assert(Size == 1 || (Size % kWarp == 0 && Size <= kWarp * kWarp));
  // A group that is larger than a warp has a thread block to itself.
  static constexpr int kBlock = Size > kWarp ? Size : 256;
  static constexpr int kSize = Size;
  static constexpr int kGroupsInBlock = kBlock / Size;

  template <class F>
  __device__ __forceinline__ void each(int64_t count, const F& f) const {
#pragma unroll 1
    for (int64_t i = threadIdx.x % Size; i < count; i += Size) f(i);
  }

  template <class F>
  __device__ __forceinline__ auto sum(int64_t count, const F& f) const {
    using Sum = decltype(f(count));
    Sum own{};
#pragma unroll(Whole ? 4 : 1)
    for (int64_t i = threadIdx.x % Size; i < count; i += Size) own = own + f(i);
    if constexpr (Size > 1) own = sum_over_warp(own);
    if constexpr (Size > kWarp) {
      __shared__ SumWords<Sum> of_warps[Size / kWarp];
      const int lane = threadIdx.x % kWarp;
      if (lane == 0) of_warps[threadIdx.x / kWarp] = SumWords<Sum>::of(own);
      __syncthreads();
      own = sum_over_warp(lane < Size / kWarp ? of_warps[lane].value() : Sum{});
      __syncthreads();  // All threads must have read `of_warps` before a later sum overwrites it.
    }
    return own;
  }
};

// All threads of a group have the same task, so they exit together, and no shuffle or barrier waits for a
// thread that has exited.
template <class Group, class K>
__global__ void __launch_bounds__(Group::kBlock) run_tasks(const K kernel, const int64_t tasks) {
  const int64_t task = int64_t{blockIdx.x} * Group::kGroupsInBlock + threadIdx.x / Group::kSize;
  if (task < tasks) kernel.run(task, Group());
}

template <class Group, class K>
void launch_groups(K kernel, cudaStream_t stream) {
  int64_t tasks = kernel.tasks();
  if (tasks == 0) return;
  const int64_t blocks = divide_up(tasks, Group::kGroupsInBlock);
  if (blocks > std::numeric_limits<int32_t>::max())
    throw std::length_error("a tensor is too large for one CUDA grid");
  void* arguments[] = {&kernel, &tasks};
  const cudaError_t error = cudaLaunchKernel(run_tasks<Group, K>, dim3(static_cast<unsigned>(blocks)),
                                             dim3(Group::kBlock), arguments, 0, stream);
  if (error == cudaSuccess) return;
  cudaGetLastError();  // Clears the error, or the next check (perhaps LibTorch's) would report it again.
  throw std::runtime_error(std::string("CUDA could not launch a kernel: ") + cudaGetErrorString(error));
}

template <class T, class K>
void launch_as(const K& kernel, cudaStream_t stream) {
  if (kernel.whole()) return launch_groups<ThreadGroup<K::kGroupThreads, T, true>>(kernel, stream);
  return launch_groups<ThreadGroup<K::kGroupThreads, T, false>>(kernel, stream);
}

}  // namespace

void launch(const Kernel& kernel, Dtype dtype, CUstream_st* stream) {
  const auto launch_in_dtype = [&](const auto& k) {
    if (dtype == Dtype::Bf16) return launch_as<__nv_bfloat16>(k, stream);
    if (dtype == Dtype::Fp16) return launch_as<__half>(k, stream);
    return launch_as<float>(k, stream);
  };
  std::visit(launch_in_dtype, kernel);
}

}  // namespace baton::gpu
