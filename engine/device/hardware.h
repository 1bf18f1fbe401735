#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <memory>
#include <vector>

#include "engine/comm/communicator.h"
#include "layers/parallel/transport.h"

namespace baton {

class Kernels;

// What a rank computes on, and how its tensors reach other ranks.
struct Hardware {
  at::Device device = at::kCPU;
  std::shared_ptr<const Kernels> kernels;
  std::shared_ptr<const Kernels> host_kernels;  // For work that is offloaded to the CPU.

  // Makes a transport for tensors on `device`. All ranks of a group call it together, and destroy their
  // transports in the same order. For a group of one rank it costs nothing. Each rank lists the `peers` that
  // it will exchange tensors with, and they must list it too.
  std::function<std::unique_ptr<Transport>(const Communicator& ranks, const std::vector<int>& peers)> connect;

  // Tells the user of any slow path that the kernels have newly taken. All ranks call it together.
  std::function<void(const Communicator& ranks)> report_slow_paths = [](const Communicator&) {};
};

// The `peers` of a rank in a group where any two ranks exchange tensors.
inline std::vector<int> all_others(const Communicator& ranks) {
  std::vector<int> others;
  for (int rank = 0; rank < ranks.size(); ++rank) {
    if (rank != ranks.rank()) others.push_back(rank);
  }
  return others;
}

}  // namespace baton
