#include "launcher/api/step_log.h"

#include "base/files.h"
#include "engine/monitor/log_reader.h"
#include "engine/run/step_metrics.h"
#include "launcher/runtime/job.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

bool goes_beyond(const fs::path& file, int64_t step) {
  for (LogReader log(file); log.next();) {
    if (log.count("step").value_or(0) > step) return true;
  }
  return false;
}

fs::path free_name_beside(const fs::path& file) {
  for (int number = 1;; ++number) {
    fs::path name = file.parent_path() / fmt::format("metrics-{}.jsonl", number);
    if (!is_taken(name)) return name;
  }
}

}  // namespace

bool has_monitor(const MonitorConfig& monitors) {
  return monitors.tensorboard.enabled || monitors.csv.enabled || monitors.wandb.enabled ||
         monitors.wall_clock_breakdown;
}

StepLog::StepLog(const Setup::Parts& setup, const Engine& engine)
    : config_(setup.config), job_(setup.job), monitors_(config_, job_.world(), job_.console()) {
  job_.activity().begin("opening the log");
  const fs::path file = metrics_file_in(config_.output_dir);
  const RunState& state = engine.state();
  const Plan& plan = engine.model().plan();
  bool went_back = false;
  together(job_.world(), [&] {
    if (job_.world().is_first()) went_back = claim(file, state.step);
  });
  monitors_.write_to(file, {state.step, state.samples_consumed, plan.stages, plan.replicas, went_back});
}

bool StepLog::claim(const fs::path& file, int64_t step) {
  // The folder's own lock shows that no command is running there, but has to stay free for `save`.
  const fs::path folder = file.parent_path();
  const Heartbeat heartbeat = [&] { job_.activity().beat(); };
  const RunLock whole_folder(folder, std::chrono::seconds(3), job_.notifier(), heartbeat);
  const auto lock =
      std::make_shared<RunLock>(folder / kLogLockFolder, std::chrono::seconds(0), job_.notifier(), heartbeat);
  lock->announce();

  const bool has_log = has_content(file);
  if (has_log && !is_metrics_log(file))
    throw InputError("{} was not written by Baton. Choose another output_dir.", file.string());
  // The program may be starting another run in this folder and not resuming, so dropped steps are always
  // kept.
  const fs::path backup = has_log && goes_beyond(file, step) ? free_name_beside(file) : fs::path();
  claim_.emplace(lock, file, step, backup);
  if (backup.empty()) return false;
  job_.console().notice(
      fmt::format("{} went beyond step {}, and is kept as {}", file.string(), step, backup.string()));
  return true;
}

void StepLog::begin_step() {
  if (!still_owns_log(claim_, job_.world())) {
    throw AgreedExit(
        {ExitStatus::Failed,
         fmt::format("the log in {} is no longer this program's: it was deleted, moved or replaced.",
                     config_.output_dir)});
  }
  record_last_step();
  clock_.lap();
  monitors_.begin_step();
}

void StepLog::end_step(const Engine& engine, const StepResult& result, int64_t rows) {
  monitors_.end_step();
  last_step_ =
      metrics_of(engine, result, rows * std::max<int64_t>(1, config_.model.seq_length), clock_.lap());
}

void StepLog::add_evaluation(double loss, int64_t weight) {
  evaluated_sum_ += loss * static_cast<double>(weight);
  evaluated_weight_ += weight;
  if (last_step_ && evaluated_weight_ > 0)
    last_step_->validation_loss = evaluated_sum_ / static_cast<double>(evaluated_weight_);
}

void StepLog::finish() {
  if (!still_owns_log(claim_, job_.world())) return;
  record_last_step();
  monitors_.finish();
}

void StepLog::record_last_step() {
  evaluated_sum_ = 0;
  evaluated_weight_ = 0;
  if (!last_step_) return;
  try {
    monitors_.record(*std::exchange(last_step_, std::nullopt));
  } catch (const Error& error) {
    if (!std::exchange(has_failed_, true))
      job_.console().warning(fmt::format("training goes on without its log: {}", error.what()));
  }
}

}  // namespace baton
