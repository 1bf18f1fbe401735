#pragma once

#include <baton/config.h>

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "engine/device/hardware.h"
#include "launcher/runtime/gpus.h"

namespace baton {

// What a rank computes on.
struct Device {
  Hardware hardware;
  int64_t threads = 1;
  std::optional<GpuInfo> gpu;  // None on the CPU.
  bool uses_nccl = false;

  std::string name() const;      // The processor's, or the GPU's.
  std::string describe() const;  // "CPU, 2 threads a rank, tuned AVX2 kernels"

  // What the bits depend on besides the config and the data.
  std::map<std::string, std::string> environment(const Config& config) const;
};

// Chooses the device, the threads, the kernels and the transport, and settles an automatic precision. All
// ranks call it together.
Device open_device(Job& job, Config& config);

// The kernels and the precision that `open_device` would choose, for planning, which opens no device. If the
// config names no device, this machine's is assumed.
std::shared_ptr<const Kernels> choose_kernels(const Config& config);
void settle_precision(Config& config);

// A transport over NCCL, for a job whose device `uses_nccl`. The arguments are those of `Hardware::connect`.
std::unique_ptr<Transport> nccl_transport(Job& job, const Communicator& ranks, const std::vector<int>& peers,
                                          at::Device device);

}  // namespace baton
