#pragma once

#include <memory>

#include "layers/kernels/kernels.h"

namespace baton::testing {

struct Emulation {
  bool backwards = false;  // The order of tasks and of a group's threads, which a GPU leaves open.
  bool complete = true;    // Whether its libraries fuse attention, add a bias, and multiply odd sizes.
  // Runs only each launch's last task, so that tensors can be far larger than memory.
  bool last_task_only = false;
};

// The GPU's kernels and their adapter, over CPU loops in place of CUDA, with small tiles.
std::shared_ptr<const Kernels> emulated_gpu_kernels(Emulation emulation = {});

}  // namespace baton::testing
