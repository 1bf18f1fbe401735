#pragma once

#include <optional>

#include "engine/engine.h"
#include "engine/run/log_claim.h"
#include "engine/run/monitors.h"
#include "launcher/api/setup_parts.h"

namespace baton {

// Whether a program's steps are logged at all.
bool has_monitor(const MonitorConfig& monitors);

// Logs a program's steps, from its start or its last `load` on, to the monitors that its config turns on. All
// ranks construct it and call its members together. A write that fails in mid-run gives a warning, and
// training goes on.
class StepLog {
 public:
  // Takes over the log in `output_dir`, as of the engine's present step. Refuses one that is in use.
  StepLog(const Setup::Parts& setup, const Engine& engine);

  // Refuses to go on if the log has been deleted or replaced.
  void begin_step();
  void end_step(const Engine& engine, const StepResult& result, int64_t rows);

  // Adds to the weighted mean that is logged as the last step's `validation_loss`.
  void add_evaluation(double loss, int64_t weight);

  // Logs the last step. If it is not called, as when an exception unwinds, that step is left out.
  void finish();

 private:
  bool claim(const std::filesystem::path& file, int64_t step);  // Says whether it dropped any steps.
  void record_last_step();

  const Config& config_;
  Job& job_;
  std::optional<LogClaim> claim_;  // On the first rank.
  Monitors monitors_;
  Stopwatch clock_;
  bool has_failed_ = false;

  // A step has one line, which waits for the evaluations that follow it.
  std::optional<StepMetrics> last_step_;
  double evaluated_sum_ = 0;
  int64_t evaluated_weight_ = 0;
};

}  // namespace baton
