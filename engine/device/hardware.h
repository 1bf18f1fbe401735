#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <memory>

#include "engine/device/transport.h"

namespace baton {

class Kernels;

// What a rank computes on, and how its tensors reach other ranks.
struct Hardware {
  at::Device device = at::kCPU;
  std::shared_ptr<const Kernels> kernels;
  std::shared_ptr<const Kernels> host_kernels;  // For work that is offloaded to the CPU.

  // A transport for tensors on `device`. The ranks of a group call it together, and destroy the results in
  // the same order. It costs a group of one nothing.
  std::function<std::unique_ptr<Transport>(const Communicator&)> connect;
};

}  // namespace baton
