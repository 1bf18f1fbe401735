#pragma once

#include <c10/core/Event.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "engine/transport/stream_transport.h"

namespace baton {

// Follows the transfers that a GPU has not finished yet. The host runs ahead of the GPU, so when a transfer
// is stuck, the host blocks somewhere else: at the end of the step, or inside the driver. A thread polls the
// transfers' events and records in the rank's Activity what the GPU is really waiting for, so that the job's
// watchdog can name it. The thread also ends the job if the link fails.
class TransferWatchdog {
 public:
  TransferWatchdog(const Link& link, at::Device device, Activity& activity, FailJob fail);
  ~TransferWatchdog();

  // Follows the transfer that `queue` puts on the current stream.
  void track(std::string operation, const std::function<void()>& queue);

  // Blocks until all tracked transfers have finished.
  void drain();

 private:
  struct Entry {
    std::string operation;
    c10::Event begun;                    // The GPU has done all that comes before it.
    std::optional<c10::Event> finished;  // None while it is being queued.
    bool announced = false;
  };

  void watch();
  void inspect();

  const Link& link_;
  at::Device device_;
  Activity& activity_;
  FailJob fail_;
  std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  std::deque<Entry> entries_;
  std::optional<Activity::Waiting> waiting_;
  int64_t beats_ = 0;  // The rank's count of progress when it was last inspected.
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace baton
