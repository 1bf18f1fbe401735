#pragma once

// All that Baton needs to know about a kind of GPU beyond what LibTorch's own interfaces say. The rest of
// the code names no vendor, so the CPU's tests run it.

#include <c10/core/Allocator.h>
#include <c10/core/Device.h>

#include <memory>
#include <string>
#include <vector>

#include "engine/comm/communicator.h"
#include "layers/parallel/transport.h"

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
  // Everything that was queued must have finished. It may wait for the group's other ranks.
  virtual ~Link() = default;

  // Queues the messages on the current stream as one group, so that they proceed concurrently. None is empty.
  virtual void queue(const std::vector<Message>& sends, const std::vector<Message>& receives) = 0;

  // The link's asynchronous error, or an empty string. Any thread may call it.
  virtual std::string fault() const = 0;
};

class Accelerator {
 public:
  virtual ~Accelerator() = default;

  // These need no GPU.
  virtual VisibleGpus visible_gpus() const = 0;
  virtual std::string software() const = 0;  // The versions of the driver and the libraries.
  virtual std::shared_ptr<const Kernels> kernels(bool deterministic) const = 0;

  // Makes a GPU the current device and creates its context. Call it before the members below.
  virtual GpuInfo open(int index) const = 0;

  // Pinned host memory of exactly this size, with no rounding up.
  virtual c10::DataPtr pin(size_t bytes, at::Device device) const = 0;

  // All of `ranks` call it together, each with a GPU of its own. The buffers for `peers` are allocated now,
  // and not at the first message, when the GPU may be full.
  virtual std::unique_ptr<Link> link(const Communicator& ranks, const std::vector<int>& peers) const = 0;
};

// The accelerator that this build supports, or null in a CPU-only build.
const Accelerator* accelerator();

// Replaces the built-in accelerator, for tests. Call it before anything else runs.
void replace_accelerator(const Accelerator& stand_in);

}  // namespace baton
