#pragma once

// The watchdog ends a job that has hung or lost a rank, with one message that names the rank at fault.
//
// The ranks form a binomial tree under rank 0, so none has more than log2(ranks) links. A thread on every
// rank sends a heartbeat over each of its links, about ten times a second. A heartbeat says what the rank is
// doing (`Activity`), and names the most suspect ranks on its side of the link. On the way up, it also has a
// counter that grows while any rank below makes progress. The job is aborted when a rank has been silent for
// the timeout, or when the counter has not grown for that long.
//
// Only one rank should print the message, so they act in turn. Rank 0 acts at the timeout. The others act
// only if a rank above them is silent: rank 1 a little later, and any other rank later still. A rank that
// fails by itself sends its message up to rank 0 in a heartbeat.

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
  // A RankView that is trivially copyable, so that it travels as bytes.
  struct PackedView {
    static PackedView of(const RankView& view);
    RankView unpack() const { return {rank, host.data(), status, silent_seconds, others}; }

    int rank = -1;  // Negative in an unused entry.
    int others = 0;
    double silent_seconds = 0;
    Activity::Status status;
    std::array<char, 64> host{};
  };

  struct HeartbeatMessage {
    PackedView sender;
    std::array<PackedView, kMostSuspects> suspects;

    // On the way up, these speak for the sender and all ranks below it.
    bool leaving = false;
    bool paused = false;
    int64_t beats = 0;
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
    HeartbeatMessage last;  // That has arrived whole.
    double silent_seconds = 0;
  };

  void watch();
  void receive(Link& link, double elapsed);
  bool send(Link& link, const HeartbeatMessage& heartbeat);
  HeartbeatMessage heartbeat_for(bool parent) const;
  std::vector<RankView> views(bool below) const;
  double remote_timeout() const;
  void check_timeouts() const;
  [[noreturn]] void end_job(const Failure& failure) const;

  Activity& activity_;
  int rank_;
  std::mutex mutex_;  // Guards all below.
  double timeout_;
  std::condition_variable changed_;
  std::optional<Communicator> ranks_;
  std::vector<Link> links_;
  HeartbeatMessage own_;        // Of this rank alone, but for a failure that it passes on.
  int64_t beats_ = 0;           // Of this rank and those below it.
  double stalled_seconds_ = 0;  // Since that count last grew.
  std::optional<ExitStatus> outcome_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace baton
