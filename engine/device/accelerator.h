#pragma once

// All that Baton needs to know about a kind of GPU beyond what LibTorch's own interfaces say. The rest of
// the code names no vendor, so the CPU's tests run it.

#include <c10/core/Allocator.h>
#include <c10/core/Device.h>

#include <memory>
#include <string>
#include <vector>

#include "engine/device/transport.h"

namespace baton {

class Kernels;

struct GpuInfo {
  at::Device device = at::kCPU;
  std::string name;  // "NVIDIA H100 80GB HBM3 (sm_90)"
  std::string uuid;  // The same in every process that sees this GPU, under whatever index.
  bool has_bf16 = false;
};

// The GPUs that this process sees.
struct VisibleGpus {
  int gpus = 0;
  std::string why_none;
  bool is_fault = false;  // The machine does have a GPU, which cannot be used.
};

// Carries tensors between the GPUs of a group of ranks, as NCCL does.
class Link {
 public:
  // Needs all that was queued to have finished, and may wait for the group's other ranks.
  virtual ~Link() = default;

  // Queues the messages, none of them empty, on the current stream, to proceed together.
  virtual void queue(const std::vector<Message>& sends, const std::vector<Message>& receives) = 0;

  // What has gone wrong in the background, or nothing. Any thread may ask.
  virtual std::string fault() const = 0;
};

class Accelerator {
 public:
  virtual ~Accelerator() = default;

  // These need no GPU.
  virtual VisibleGpus visible_gpus() const = 0;
  virtual std::string software() const = 0;  // The versions of the driver and the libraries.
  virtual std::shared_ptr<const Kernels> kernels(bool deterministic) const = 0;

  // Makes a GPU this process's own. The members below need that.
  virtual GpuInfo open(int index) const = 0;

  // Pinned host memory of just this size.
  virtual c10::DataPtr pin(size_t bytes, at::Device device) const = 0;

  // All of `ranks` call it together, each with a GPU of its own. The buffers for `peers` are allocated now,
  // and not at the first message, when the GPU may be full.
  virtual std::unique_ptr<Link> link(const Communicator& ranks, const std::vector<int>& peers) const = 0;
};

// The one that this build has, or null.
const Accelerator* accelerator();

// For tests, before anything else runs.
void replace_accelerator(const Accelerator& stand_in);

}  // namespace baton
