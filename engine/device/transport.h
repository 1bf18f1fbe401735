#pragma once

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

// Messages under way. Keeps their tensors alive.
class Transfer {
 public:
  virtual ~Transfer() = default;

  // Does not block, and moves the transfer along.
  virtual bool done() = 0;

  // Whatever is computed on the tensors' device afterwards finds the transfer done. The host may go on
  // sooner.
  virtual void wait() = 0;
};

// Moves tensors within one group of ranks. There are no tags and there may be no buffering: two ranks must
// start the same transfers between them in the same order, and the order over all of a job's transports must
// work if `start` blocks until done.
class Transport {
 public:
  virtual ~Transport() = default;

  // `what` names the contents, in the same words on both sides.
  virtual std::unique_ptr<Transfer> start(const std::string& what, std::vector<Message> sends,
                                          std::vector<Message> receives) = 0;
};

// Such as "receiving " and `what`, for the watchdog.
inline std::string describe_transfer(const std::string& what, const std::vector<Message>& sends,
                                     const std::vector<Message>& receives) {
  return (receives.empty() ? "sending " : sends.empty() ? "receiving " : "exchanging ") + what;
}

}  // namespace baton
