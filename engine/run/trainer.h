#pragma once

#include <functional>
#include <optional>
#include <string>

#include "data/corpus.h"
#include "engine/comm/failure.h"
#include "engine/elastic/freezer.h"
#include "engine/loader.h"
#include "engine/monitor/progress_report.h"
#include "engine/run/monitors.h"
#include "engine/run/run_folder.h"
#include "engine/run/save_schedule.h"
#include "engine/run/saver.h"
#include "engine/run/state_writer.h"
#include "engine/run/validator.h"

namespace baton {

// The training loop: steps, and between them validation, samples, logs, checkpoints, freezing and the
// decision to stop.
class Trainer {
 public:
  struct Parts {
    const Config& config;
    Engine& engine;
    const Corpus& corpus;
    const Tokenizer& tokenizer;
    Console& console;
    Stopwatch job_clock;
    std::function<bool()> signalled;  // Whether this rank has been asked to stop.
    Freezer* freezer = nullptr;       // In a run that freezes layers.
  };

  // The run ends after step `run_length`.
  Trainer(Parts parts, int64_t run_length);

  // Makes the run log and save in `folder`. A dry run does not call it, and writes nothing.
  void write_to(const RunFolder& folder, Saver::Contents contents);

  ExitStatus run();

 private:
  // If the ranks have different reasons, the one that is listed last wins.
  enum class StopReason : int64_t { None, TimeBudget, StopFile, Signal };

  void attach();
  void detach();
  Batch next_batch();
  StepMetrics step();
  void report(StepMetrics metrics);
  std::string explain_skip(const StepMetrics& metrics) const;
  void show_sample();
  void require_progress() const;
  void require_own_folder();
  StopReason agree_on_stop();
  void start_save();
  void save_if_due();
  void save_and_close(StopReason stop);

  Parts parts_;
  const Config& config_;
  const RunState& state_;
  Communicator world_;
  int64_t run_length_;
  int64_t last_step_;  // Of this job.
  ProgressReport progress_;
  Monitors monitors_{config_, world_, parts_.console};
  Validator validator_{config_, parts_.engine, parts_.corpus, run_length_};
  Stopwatch step_clock_;
  SaveSchedule save_schedule_;
  const RunFolder* folder_ = nullptr;
  Saver::Contents contents_;

  // These refer to one layout of the model. `attach` makes them, and `detach` destroys them before it
  // changes.
  std::optional<Loader> loader_;
  std::optional<Saver> saver_;
  std::optional<StateWriter> idle_writer_;  // So that a dry run holds the memory of a real one.

  bool must_prune_ = false;
  bool told_of_empty_steps_ = false;
};

// Fails if a run that has reached its last step got there by steps that were not finite.
void require_finite_end(const RunState& state, int64_t run_length);

// Where a job ends if nothing stops it earlier.
inline int64_t last_step(const Config& config, int64_t run_length) {
  return config.stop.at_step > 0 ? std::min(config.stop.at_step, run_length) : run_length;
}

}  // namespace baton
