#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <memory>
#include <vector>

#include "engine/device/transport.h"

namespace baton {

class Kernels;

// What a rank computes on, and how its tensors reach other ranks.
struct Hardware {
  at::Device device = at::kCPU;
  std::shared_ptr<const Kernels> kernels;
  std::shared_ptr<const Kernels> host_kernels;  // For work that is offloaded to the CPU.

  // A transport for tensors on `device`. The ranks of a group call it together, and destroy the results in
  // the same order. It costs a group of one nothing. Each names the `peers` that it will exchange tensors
  // with, which must name it in turn.
  std::function<std::unique_ptr<Transport>(const Communicator& ranks, const std::vector<int>& peers)> connect;

  // Tells the user of any slow path that the kernels have newly taken. All ranks call it together.
  std::function<void(const Communicator& ranks)> report_slow_paths = [](const Communicator&) {};
};

// As `peers`, for a group in which any two ranks exchange tensors.
inline std::vector<int> all_others(const Communicator& ranks) {
  std::vector<int> others;
  for (int rank = 0; rank < ranks.size(); ++rank) {
    if (rank != ranks.rank()) others.push_back(rank);
  }
  return others;
}

}  // namespace baton
