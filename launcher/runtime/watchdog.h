#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "engine/comm/failure.h"
#include "launcher/runtime/diagnosis.h"

namespace baton {

// Ends a job that cannot go on, with one message. A thread on every rank reports the rank's Activity to the
// two judges, ranks 0 and 1, which report back. Rank 0 gives the verdict; rank 1 does if rank 0 is the one
// that is lost; and any other rank gives up once it hears from neither.
class Watchdog {
 public:
  // Watches this rank alone until `join`. A `timeout` of 0 seconds never ends a job for being slow.
  Watchdog(Activity& activity, double timeout, int rank);
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  // All ranks call each of these together. Between the two, the watchdog uses MPI. After them, a process
  // that is slow to end is ended with the `status` that it had reached.
  void join(const Communicator& world);
  void leave(ExitStatus status);

  void set_timeout(double seconds);

  // While every rank rests, none is waiting for another, and time does not count. Returns whether this one
  // did.
  bool rest(bool resting);

  // Ends the job for a failure that the other ranks do not know of. If several fail at once, one is heard.
  [[noreturn]] void abort(const Failure& failure);

 private:
  struct Report {
    Activity::Status status;
    std::array<char, 64> host{};
    bool resting = false;
    bool leaving = false;
    ExitStatus exit_status = ExitStatus::Finished;  // Anything else asks rank 0 to abort with `message`.
    std::array<char, 1024> message{};
  };

  // The exchange with one other rank: at most one report under way in each direction.
  struct Link {
    int rank = 0;
    Report incoming;
    Report outgoing;
    Requests receiving;
    Requests sending;
    bool rests = false;
    bool has_left = false;
    RankView view;
  };

  void watch();
  bool exchange(Link& link, double elapsed);
  void judge() const;
  [[noreturn]] void end_job(const Failure& failure) const;

  Activity& activity_;
  int rank_;
  std::mutex mutex_;  // Guards all below.
  double timeout_;
  std::condition_variable changed_;
  std::optional<Communicator> ranks_;
  std::vector<Link> links_;
  Report own_;
  double stalled_seconds_ = 0;  // Since any rank that this one hears from made progress.
  std::optional<ExitStatus> outcome_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace baton
