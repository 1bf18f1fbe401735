#include "launcher/runtime/gpus.h"

#include <filesystem>

namespace baton {
namespace {

VisibleGpus take_census() {
  if (accelerator() != nullptr) return accelerator()->visible_gpus();
  std::error_code ignored;
  return {.why_none = "this build of Baton has no CUDA (`scripts/run --cuda` makes one that has)",
          .is_fault = std::filesystem::exists("/dev/nvidiactl", ignored)};
}

}  // namespace

std::optional<GpuInfo> open_gpu(Job& job, DeviceChoice choice) {
  if (choice == DeviceChoice::Cpu) return std::nullopt;
  const Communicator& world = job.world();
  const VisibleGpus visible_gpus = take_census();
  // If the machine has a GPU that does not work, the job is refused, so that it does not spend days on the
  // CPU. A build without CUDA is the exception, since its user has chosen the CPU.
  together(world, [&] {
    if (visible_gpus.is_fault && accelerator() != nullptr)
      throw InputError(R"(the GPU cannot be used: {}. To do without it, set device to "cpu".)",
                       visible_gpus.why_none);
  });
  if (choice == DeviceChoice::Auto && world.max(visible_gpus.gpus) == 0) {
    if (visible_gpus.is_fault) job.console().notice("computing on the CPU, because " + visible_gpus.why_none);
    return std::nullopt;
  }

  // A launcher that gives each rank its own CUDA_VISIBLE_DEVICES leaves one GPU to choose from.
  const int place_on_node = world.split_by_node().rank();
  GpuInfo gpu;
  together(world, [&] {
    if (visible_gpus.gpus == 0 && choice == DeviceChoice::Cuda)
      throw InputError(R"(device is "cuda", but {}. Set device to "cpu" or "auto".)", visible_gpus.why_none);
    if (visible_gpus.gpus == 0) {
      throw InputError(R"(other ranks have a GPU, but here {}. Give each rank one, or set device to "cpu".)",
                       visible_gpus.why_none);
    }
    gpu = accelerator()->open(place_on_node % visible_gpus.gpus);
  });
  return gpu;
}

}  // namespace baton
