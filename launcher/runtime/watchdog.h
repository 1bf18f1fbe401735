#pragma once

// The watchdog ends a job that has hung or lost a rank, with one message that names the rank at fault.
//
// A thread on every rank sends a heartbeat, about ten times a second, to two coordinators: ranks 0 and 1. The
// coordinators send theirs to every rank. A heartbeat says what the rank is doing, whether it is waiting for
// others, and a counter that grows while it makes progress (`Activity`). The job is aborted when a rank has
// been silent for the timeout, or when no rank's counter has grown for that long.
//
// Only one rank should print the message, so they act in turn. Rank 0 acts at the timeout. Rank 1 waits a
// little longer, in case rank 0 is the one that is lost. Any other rank waits longer still, and gives up only
// if it hears from neither. A rank that fails by itself sends its message to rank 0 in a heartbeat.

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "engine/comm/failure.h"
#include "launcher/runtime/diagnosis.h"

namespace baton {

// One rank's watchdog thread.
class Watchdog {
 public:
  // Watches this rank alone until `join`. A `timeout` of 0 seconds never ends a job for being slow.
  Watchdog(Activity& activity, double timeout, int rank);
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  // All ranks call each of these together. The watchdog uses MPI only between the two. If the process hangs
  // after `leave`, as in MPI_Finalize, the watchdog makes it exit with `status`.
  void join(const Communicator& world);
  void leave(ExitStatus status);

  void set_timeout(double seconds);

  // A rank pauses the timeout while it does something that may take any time, such as a program's own code.
  // The timeout stops only while all ranks have paused it, since then none is waiting for another. Returns
  // the previous setting.
  bool pause_timeout(bool paused);

  // Ends the job for a failure that the other ranks do not know of. If several ranks fail at once, only one
  // message is printed.
  [[noreturn]] void abort(const Failure& failure);

 private:
  struct HeartbeatMessage {
    Activity::Status status;
    std::array<char, 64> host{};
    bool paused = false;
    bool leaving = false;
    ExitStatus exit_status = ExitStatus::Finished;  // Anything else asks rank 0 to abort with `message`.
    std::array<char, 1024> message{};
  };

  // The exchange with one other rank. At most one heartbeat is under way in each direction.
  struct Link {
    int rank = 0;
    HeartbeatMessage incoming;
    HeartbeatMessage outgoing;
    Requests receiving;
    Requests sending;
    bool paused = false;
    bool has_left = false;
    RankView view;
  };

  void watch();
  bool exchange(Link& link, double elapsed);
  void check_timeouts() const;
  [[noreturn]] void end_job(const Failure& failure) const;

  Activity& activity_;
  int rank_;
  std::mutex mutex_;  // Guards all below.
  double timeout_;
  std::condition_variable changed_;
  std::optional<Communicator> ranks_;
  std::vector<Link> links_;
  HeartbeatMessage own_;
  double stalled_seconds_ = 0;  // Since any rank that this one hears from made progress.
  std::optional<ExitStatus> outcome_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace baton
