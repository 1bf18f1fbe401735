#include "launcher/runtime/supervisor.h"

#include <atomic>
#include <cmath>
#include <csignal>
#include <cstdlib>

#include "engine/monitor/job_log.h"
#include "engine/monitor/log_reader.h"
#include "engine/run/log_claim.h"
#include "launcher/runtime/mpirun_process.h"
#include "launcher/runtime/proc_files.h"

namespace baton {
namespace {

// `timeout` and some terminals deliver one interrupt twice. A second one counts only after this long.
constexpr double kSecondsBeforeSecondInterrupt = 0.5;
constexpr double kSecondsBetweenStopRequests = 0.5;
constexpr const char* kLaunchTime = "BATON_LAUNCH_MILLISECONDS";

std::atomic<bool> wants_stop{false};
std::atomic<bool> was_interrupted{false};
std::atomic<bool> wants_suspension{false};

void note_signal(int number) {
  if (number == SIGINT) was_interrupted = true;
  (number == SIGTSTP ? wants_suspension : wants_stop) = true;
}

int64_t oom_kills() { return proc::number(proc::field("/proc/vmstat", "oom_kill")); }

// What the next job writes to a run's folder. A folder that cannot be read counts as an empty one.
class RunWatcher {
 public:
  explicit RunWatcher(std::filesystem::path folder) : folder_(std::move(folder)), earlier_(newest_job()) {}

  // None until it has begun to train.
  std::optional<JobRecord> job() const {
    const std::optional<JobRecord> newest = newest_job();
    return newest && (!earlier_ || newest->started != earlier_->started) ? newest : std::nullopt;
  }

  bool has_run() const {
    std::error_code absent;
    return std::filesystem::exists(folder_ / "config.json", absent);
  }

  int64_t last_logged_step() const try {
    int64_t step = 0;
    for (LogReader log(metrics_file_in(folder_)); log.next();) step = log.count("step").value_or(step);
    return step;
  } catch (const InputError&) {
    return 0;
  }

 private:
  std::optional<JobRecord> newest_job() const try {
    const std::vector<JobRecord> jobs = read_jobs(folder_);
    return jobs.empty() ? std::nullopt : std::optional(jobs.back());
  } catch (const InputError&) {
    return std::nullopt;
  }

  std::filesystem::path folder_;
  std::optional<JobRecord> earlier_;
};

// Turns the signals that this process gets into those that mpirun passes on to the ranks.
class SignalRelay {
 public:
  SignalRelay(const MpirunProcess& mpirun, const RunWatcher& run, const Notify& notify)
      : mpirun_(mpirun), run_(run), notify_(notify) {}

  // Returns false once the job is to be killed.
  bool relay() {
    if (wants_suspension.exchange(false)) {
      mpirun_.send(SIGTSTP);
      std::raise(SIGSTOP);
      mpirun_.send(SIGCONT);
    }
    if (!wants_stop) return true;
    if (!since_first_request_) {
      notify_("the job saves and stops after this step. Ctrl-C now kills it without a save.");
      since_first_request_.emplace();
    }
    if (was_interrupted.exchange(false) && since_first_request_->seconds() > kSecondsBeforeSecondInterrupt)
      return false;
    // mpirun drops a signal that comes before the ranks exist, so it is repeated until they are known to.
    if (!is_delivered_ && (!since_request_ || since_request_->seconds() > kSecondsBetweenStopRequests)) {
      is_delivered_ = run_.job().has_value();
      mpirun_.send(SIGUSR1);
      since_request_.emplace();
    }
    return true;
  }

 private:
  const MpirunProcess& mpirun_;
  const RunWatcher& run_;
  const Notify& notify_;
  std::optional<Stopwatch> since_first_request_;
  std::optional<Stopwatch> since_request_;
  bool is_delivered_ = false;
};

}  // namespace

void catch_signals_for_job() {
  struct sigaction action{};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // nohup has set it so.
  for (const int number : {SIGINT, SIGTERM, SIGUSR1, SIGTSTP}) sigaction(number, &action, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // Ctrl-C also ends a `tee` that reads the output.
}

void pass_on_time(const Stopwatch& launch_clock) {
  setenv(kLaunchTime, std::to_string(std::llround(1e3 * launch_clock.seconds())).c_str(), /*overwrite=*/1);
}

Stopwatch clock_since_launch(const Stopwatch& job_clock) {
  const char* time = std::getenv(kLaunchTime);
  return job_clock.advanced_by(std::chrono::milliseconds(time != nullptr ? proc::number(time) : 0));
}

JobOutcome supervise(const std::vector<std::string>& command, const std::filesystem::path& output_dir,
                     const Notify& notify) {
  const RunWatcher run(output_dir);
  const int64_t earlier_oom_kills = oom_kills();
  bool had_run = false;
  std::optional<int> status;
  {
    MpirunProcess mpirun(command);
    for (SignalRelay signals(mpirun, run, notify); !status && signals.relay(); status = mpirun.poll())
      had_run = had_run || run.has_run();
  }
  JobOutcome outcome{.status = status.value_or(128 + SIGKILL),
                     .was_asked_to_stop = wants_stop,
                     .ran_out_of_memory = oom_kills() > earlier_oom_kills,
                     .lost_its_folder = had_run && !run.has_run()};
  if (const std::optional<JobRecord> job = run.job()) {
    outcome.step = std::max(job->step, run.last_logged_step()) + 1;
    outcome.reached_its_end = job->last_step.has_value();
    outcome.failed_an_audit = job->failed_an_audit;
  }
  return outcome;
}

}  // namespace baton
