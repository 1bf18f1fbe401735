#pragma once

// How ranks fail together. If one rank throws while the others go on to a collective, they wait for it for
// ever. So a job can end in two ways:
//
//   - Work that may well fail, such as reading a file or checking input, runs inside `together`. An
//     all-reduce then finds the lowest rank that failed, that rank broadcasts its message, and every rank
//     throws the same AgreedExit. All unwind in step, the message is printed once, and MPI is finalized.
//   - Any other exception is known to one rank alone. `Job::guard` passes it to the watchdog
//     (launcher/runtime/watchdog.h), which prints it and aborts the job.

#include <fmt/format.h>

#include <exception>
#include <functional>
#include <stdexcept>
#include <string>

#include "engine/comm/communicator.h"

namespace baton {

enum class ExitStatus { Finished = 0, Failed = 1, BadInput = 2, Stopped = 75 };

// An exception as the user is told of it.
struct Failure {
  ExitStatus status = ExitStatus::Failed;
  std::string message;
  int rank = -1;  // Where it happened, if the ranks have agreed on it.
};
Failure explain(const std::exception_ptr& exception);

// Ends a command with a given status. Thrown by one rank, like any other exception, it aborts the job.
class Exit : public std::runtime_error {
 public:
  explicit Exit(const Failure& failure)
      : std::runtime_error(failure.message), status_(failure.status), rank_(failure.rank) {}
  ExitStatus status() const { return status_; }
  int rank() const { return rank_; }

 private:
  ExitStatus status_;
  int rank_;
};

// Thrown by every rank at the same point, so the job can end in good order, with one message.
class AgreedExit : public Exit {
 public:
  using Exit::Exit;
};

// Runs `work`, which must not communicate, on every rank. If it throws on any, all throw AgreedExit with the
// failure of the lowest such rank, so that none is left waiting.
void together(const Communicator& ranks, const std::function<void()>& work);

// Like `together`, but only rank 0 runs `work`, and its result is broadcast.
std::string on_first(const Communicator& ranks, const std::function<std::string()>& work);

// Like `together`, for work that fills a cache. Rank 0 runs it first. The first rank of each other node runs
// it next, in case the nodes share no folder. All other ranks run it last, and find the cache filled.
void rank_zero_first(const Communicator& ranks, const std::function<void()>& work);

// Throws AgreedExit unless every rank has the first one's `text`. `complaint` gets this rank's and that one.
void require_same(const Communicator& world, const std::string& text,
                  fmt::format_string<const std::string&, const std::string&> complaint);

}  // namespace baton
