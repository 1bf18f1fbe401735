#pragma once

#include <map>
#include <memory>
#include <string>

#include "configs/config.h"
#include "engine/device/hardware.h"
#include "launcher/job.h"

namespace baton {

// What a rank computes on.
struct Device {
  Hardware hardware;
  int64_t threads = 1;

  std::string describe() const;  // "CPU, 2 threads a rank, tuned AVX2 kernels"

  // What the bits depend on besides the config and the data.
  std::map<std::string, std::string> environment(const Config& config) const;
};

std::shared_ptr<const Kernels> choose_kernels(const Config& config);
void settle_precision(Config& config);

// Chooses the threads and the kernels, and settles an automatic precision. All ranks call it together.
Device open_device(Job& job, Config& config);

}  // namespace baton
