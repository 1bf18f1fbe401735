#pragma once

// Decides whether `baton launch` starts a job again.
//
// A run repeats bit for bit, so a fault of the run itself, such as a loss that is not finite or a lack of
// memory, comes back in the same step. A fault of the machine rarely does. One restart tells the two apart.

#include <cstdint>
#include <optional>
#include <string>

#include "engine/comm/failure.h"

namespace baton {

// What is known of a job that has ended.
struct JobOutcome {
  int status = 0;                // mpirun's, as a shell gives it.
  std::optional<int64_t> step;   // The one after the last that it logged. None if it never began to train.
  bool reached_its_end = false;  // It has saved and closed its log.
  bool was_asked_to_stop = false;
  bool ran_out_of_memory = false;  // The kernel has killed a process for that, while the job ran.
  bool lost_its_folder = false;
  bool failed_an_audit = false;
};

class RestartPolicy {
 public:
  struct Decision {
    std::optional<ExitStatus> exit;  // None for a restart.
    std::string message;             // Empty if the job has said all that there is to say.
  };

  explicit RestartPolicy(int64_t most_restarts) : most_restarts_(most_restarts) {}

  Decision decide(const JobOutcome& job);

 private:
  int64_t most_restarts_;
  int64_t restarts_ = 0;
  std::optional<int64_t> failed_step_;  // Of the job before, if it failed by itself; 0 is its start.
};

}  // namespace baton
