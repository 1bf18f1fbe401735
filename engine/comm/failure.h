#pragma once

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

// Likewise, but only the first rank works, and all receive its result.
std::string on_first(const Communicator& ranks, const std::function<std::string()>& work);

// Likewise, for work that fills a cache: the first rank goes first, then each other node's first rank in case
// the nodes share no folder, and then the rest.
void in_waves(const Communicator& ranks, const std::function<void()>& work);

// Throws AgreedExit unless every rank has the first one's `text`. `complaint` gets this rank's and that one.
void require_same(const Communicator& world, const std::string& text,
                  fmt::format_string<const std::string&, const std::string&> complaint);

}  // namespace baton
