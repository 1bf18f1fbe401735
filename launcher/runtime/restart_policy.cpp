#include "launcher/runtime/restart_policy.h"

#include <csignal>
#include <utility>

#include "base/units.h"

namespace baton {
namespace {

// Whether the status is that of a rank, which has failed or met a signal. mpirun's own errors have others.
bool is_from_a_rank(int status) {
  return status == static_cast<int>(ExitStatus::Failed) || (status > 128 && status <= 128 + SIGRTMAX);
}

// A kill from outside says nothing of the step that it happened to hit.
bool was_killed(const JobOutcome& job) {
  const int signal = job.status - 128;
  return (signal == SIGKILL && !job.ran_out_of_memory) || signal == SIGTERM || signal == SIGHUP;
}

std::string describe_failure(const JobOutcome& job) {
  const bool lacks_memory = job.status == 128 + SIGKILL && job.ran_out_of_memory;
  return fmt::format("the job {} {}",
                     was_killed(job) ? "was killed"
                     : lacks_memory  ? "ran out of memory"
                                     : "failed",
                     job.step ? fmt::format("in step {}", *job.step) : "before its first step");
}

}  // namespace

RestartPolicy::Decision RestartPolicy::decide(const JobOutcome& job) {
  for (const ExitStatus status : {ExitStatus::Finished, ExitStatus::Stopped, ExitStatus::BadInput}) {
    if (job.status == static_cast<int>(status)) return {status};
  }
  // A run fails at its end if its last step is not finite. No step is left for a restart to take.
  if (job.reached_its_end && job.status == static_cast<int>(ExitStatus::Failed)) return {ExitStatus::Failed};
  const std::string failure = describe_failure(job);
  const auto give_up = [&](std::string_view reason) {
    return Decision{ExitStatus::Failed, fmt::format("{}, and is not restarted: {}", failure, reason)};
  };
  if (job.was_asked_to_stop) {
    if (job.step) return give_up("it was asked to stop. The same command resumes from the last checkpoint.");
    return {ExitStatus::Stopped,
            "a signal stopped the job before its first step. The same command starts it again."};
  }
  if (!is_from_a_rank(job.status) && !job.step && restarts_ == 0)
    return {ExitStatus::BadInput, "mpirun could not start the job, for the reason that it gives above."};
  if (job.lost_its_folder) return give_up("its output_dir is gone, so the run would begin again.");
  // An audit sees only a sample of the work. Hardware that has been wrong once could be wrong unseen next
  // time.
  if (job.failed_an_audit) return give_up("it would run on the hardware that the audit has found faulty.");

  const std::optional<int64_t> step = was_killed(job) ? std::nullopt : std::optional(job.step.value_or(0));
  if (std::exchange(failed_step_, step) == step && step)
    return give_up("the job before it failed there too, so a restart does not mend it.");
  if (most_restarts_ == 0) return {ExitStatus::Failed, failure + "."};
  if (restarts_ == most_restarts_) {
    return give_up(fmt::format("it has had the {} that --restarts allows. The same command resumes.",
                               plural(most_restarts_, "restart")));
  }
  return {std::nullopt, fmt::format("{}; restart {} of {}", failure, ++restarts_, most_restarts_)};
}

}  // namespace baton
