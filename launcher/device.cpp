#include "launcher/device.h"

#include <ATen/Parallel.h>
#include <ATen/Version.h>

#include <cstdlib>

#include "configs/units.h"
#include "launcher/machine.h"
#include "launcher/version.h"
#include "layers/kernels/cpu/cpu_kernels.h"
#include "layers/kernels/kernels.h"
#include "layers/kernels/tensor_pool.h"

namespace baton {
namespace {

int64_t default_threads(Job& job) {
  const int64_t cores = cores_per_rank(job.world());
  const int64_t fair_share = machine_cores() / job.world().split_by_node().size();
  if (cores < fair_share && std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr &&
      std::getenv("SLURM_JOB_ID") == nullptr) {
    job.console().notice(fmt::format(
        "each rank is bound to {}, of the {} that it could have; `mpirun --bind-to none` lifts a binding",
        plural(cores, "core"), fair_share));
  }
  const char* asked = std::getenv("OMP_NUM_THREADS");
  const int64_t cap = asked == nullptr ? 0 : std::strtoll(asked, nullptr, 10);
  return job.world().min(cap > 0 ? std::min(cap, cores) : cores);
}

}  // namespace

std::string Device::describe() const {
  return fmt::format("CPU, {} a rank, {} kernels", plural(threads, "thread"), hardware.kernels->name());
}

std::map<std::string, std::string> Device::environment(const Config& config) const {
  std::map<std::string, std::string> facts{{"the build", std::string(build_name())},
                                           {"the instruction set", at::get_cpu_capability()},
                                           {"kernels", hardware.kernels->name()}};
  if (config.kernels == KernelChoice::Portable) facts["threads"] = std::to_string(threads);
  return facts;
}

std::shared_ptr<const Kernels> choose_kernels(const Config& config) {
  return config.kernels == KernelChoice::Tuned ? cpu_kernels() : std::make_shared<const Kernels>();
}

void settle_precision(Config& config) {
  if (config.precision == Precision::Auto)
    config.precision = cpu_has_fast_bf16() ? Precision::Bf16 : Precision::Fp32;
}

Device open_device(Job& job, Config& config) {
  job.activity().begin("setting up the device");
  together(job.world(), [&] {
    if (config.device == DeviceChoice::Cuda)
      throw InputError(
          "device is \"cuda\", but this build of Baton computes only on the CPU. Set device to \"cpu\" or "
          "\"auto\".");
    if (config.transport == TransportChoice::Nccl)
      throw InputError(
          "transport is \"nccl\", but this build of Baton has no NCCL. Set transport to \"mpi\" or "
          "\"auto\".");
  });
  if (!config.deterministic)
    job.console().notice(
        "deterministic: false has no effect on the CPU, whose kernels always give the same bits");
  tensor_pool::install();
  const auto kernels = choose_kernels(config);
  const auto connect = [strict = config.transport == TransportChoice::MpiStrict](const Communicator& ranks) {
    return mpi_transport(ranks, strict);
  };
  Device device{{at::kCPU, kernels, kernels, connect},
                config.threads > 0 ? config.threads : default_threads(job)};
  at::set_num_threads(static_cast<int>(device.threads));

  settle_precision(config);
  job.world().broadcast(bytes_of(config.precision), 0);
  const bool differs = job.world().broadcast(kernels->name(), 0) != kernels->name();
  if (job.world().max(differs ? 1 : 0) == 1)
    job.console().notice("the nodes have different instruction sets, so the bits depend on the layout");
  return device;
}

}  // namespace baton
