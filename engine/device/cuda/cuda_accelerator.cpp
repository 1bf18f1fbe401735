#include <ATen/Context.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <cuda_runtime_api.h>
#include <fmt/ranges.h>

#include <cstdlib>
#include <exception>
#include <span>

#include "base/error.h"
#include "base/units.h"
#include "engine/device/built_in.h"
#include "engine/device/cuda/nccl_link.h"
#include "layers/kernels/cuda/cuda_kernels.h"

namespace baton {
namespace {

// The first driver that runs this major release of CUDA.
constexpr std::string_view kOldestDriver = CUDART_VERSION < 13000 ? "525" : "580";

std::string cuda_release(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

// The newest CUDA that the driver supports; 0 without one.
int driver_release() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

struct PinnedBlock {
  void* memory = nullptr;
  c10::DeviceIndex gpu = 0;
};

void unpin(void* context) {
  const std::unique_ptr<PinnedBlock> block(static_cast<PinnedBlock*>(context));
  // A rank that is failing must not wait for its GPU, which may be waiting for another rank.
  if (std::uncaught_exceptions() > 0) return;
  cudaSetDevice(block->gpu);
  cudaDeviceSynchronize();  // A copy may still use the block.
  cudaFreeHost(block->memory);
}

class CudaAccelerator final : public Accelerator {
 public:
  VisibleGpus visible_gpus() const override {
    int gpus = 0;
    const cudaError_t result = cudaGetDeviceCount(&gpus);
    if (result == cudaSuccess && gpus > 0) return {.gpus = gpus};
    cudaGetLastError();  // Clears it.

    if (driver_release() == 0 || result == cudaErrorStubLibrary)
      return {.why_none = "this machine has no NVIDIA driver"};
    if (result == cudaErrorInsufficientDriver) {
      return {.why_none =
                  fmt::format("the NVIDIA driver supports only CUDA {}, and this build has CUDA {}. Install "
                              "driver {} or later, or a Baton that is built with a PyTorch for CUDA {}",
                              cuda_release(driver_release()), cuda_release(CUDART_VERSION), kOldestDriver,
                              driver_release() / 1000),
              .is_fault = true};
    }
    if (result != cudaSuccess && result != cudaErrorNoDevice)
      return {.why_none = fmt::format("CUDA does not start ({})", cudaGetErrorString(result)),
              .is_fault = true};
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    return {.why_none = visible == nullptr
                            ? "CUDA finds no GPU"
                            : fmt::format("CUDA finds no GPU under CUDA_VISIBLE_DEVICES=\"{}\"", visible)};
  }

  std::string software() const override {
    const int driver = driver_release();
    return fmt::format("CUDA {}, {}, NCCL {}", cuda_release(CUDART_VERSION),
                       driver == 0 ? "no driver" : "a driver for CUDA " + cuda_release(driver),
                       nccl_version());
  }

  std::shared_ptr<const Kernels> kernels(bool deterministic) const override {
    return cuda_kernels(deterministic);
  }

  GpuInfo open(int index) const override {
    // The CUDA runtime is called directly, because it creates the context at once, and only on this GPU.
    if (const cudaError_t result = cudaSetDevice(index); result != cudaSuccess) {
      throw Error("cannot open GPU {}: {}. `nvidia-smi` shows what else is using it.", index,
                  cudaGetErrorString(result));
    }
    at::Context& context = at::globalContext();
    context.lazyInitDevice(at::kCUDA);
    // Sums are taken in fp32, in the portable kernels too.
    context.setAllowBF16ReductionCuBLAS(false);
    context.setAllowFP16ReductionCuBLAS(false);
    context.setAllowTF32CuBLAS(false);  // TORCH_ALLOW_TF32_CUBLAS_OVERRIDE changes the default.

    cudaDeviceProp gpu{};
    C10_CUDA_CHECK(cudaGetDeviceProperties(&gpu, index));
    return {.device = {at::kCUDA, static_cast<c10::DeviceIndex>(index)},
            .name = fmt::format("{} (sm_{}{})", gpu.name, gpu.major, gpu.minor),
            .uuid = fmt::format(
                "{:02x}",
                fmt::join(std::span(reinterpret_cast<const uint8_t*>(gpu.uuid.bytes), sizeof gpu.uuid.bytes),
                          "")),
            .has_bf16 = gpu.major >= 8};
  }

  c10::DataPtr pin(size_t bytes, at::Device device) const override {
    auto block = std::make_unique<PinnedBlock>(nullptr, device.index());
    if (const cudaError_t result = cudaHostAlloc(&block->memory, bytes, cudaHostAllocDefault);
        result != cudaSuccess) {
      cudaGetLastError();
      throw Error("cannot pin {} of the host's memory ({}). Run fewer ranks on this node, or give it more.",
                  format_bytes(static_cast<int64_t>(bytes)), cudaGetErrorName(result));
    }
    void* memory = block->memory;
    return {memory, block.release(), unpin, at::kCPU};
  }

  std::unique_ptr<Link> link(const Communicator& ranks, const std::vector<int>& peers) const override {
    return nccl_link(ranks, peers);
  }
};

}  // namespace

const Accelerator* built_in_accelerator() {
  static const CudaAccelerator cuda;
  return &cuda;
}

}  // namespace baton
