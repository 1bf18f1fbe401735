#pragma once

// The interface for point-to-point messages, on which the pipeline's transfers and all collectives of tensors
// are built. engine/transport/ implements it over MPI and over NCCL.

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <vector>

#include "engine/comm/communicator.h"

namespace baton {

struct Message {
  int peer = 0;
  at::Tensor tensor;  // Contiguous. An empty one is not sent.
};

// Messages in flight. It keeps their tensors alive.
class Transfer {
 public:
  virtual ~Transfer() = default;

  // Tests for completion without blocking, and lets the transfer make progress.
  virtual bool done() = 0;

  // Work that is queued on the tensors' device after this call sees the transfer complete. On a GPU the call
  // itself may return sooner.
  virtual void wait() = 0;
};

// Moves tensors within one group of ranks. Messages have no tags and may not be buffered, so callers must
// keep two rules. Two ranks start the transfers between them in the same order. And the order of all
// transfers, over all of a job's transports, must be free of deadlock even if `start` blocks until its
// transfer is done.
class Transport {
 public:
  virtual ~Transport() = default;

  // `what` names the contents, in the same words on both sides.
  virtual std::unique_ptr<Transfer> start(const std::string& what, std::vector<Message> sends,
                                          std::vector<Message> receives) = 0;
};

// Describes a transfer in the watchdog's messages: "sending", "receiving" or "exchanging", and then `what`.
inline std::string describe_transfer(const std::string& what, const std::vector<Message>& sends,
                                     const std::vector<Message>& receives) {
  return (receives.empty() ? "sending " : sends.empty() ? "receiving " : "exchanging ") + what;
}

}  // namespace baton
