#pragma once

// history.jsonl: the settings that each step of a run was taken with.
//
// A job adds a line when it starts with other settings than the job before it. Like the log, the file is
// first cut back to the step that the job starts from, so it describes only the steps that are part of the
// run. Earlier versions wrote no such file. For their steps, the settings come from the checkpoints that are
// left.

#include <baton/config.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "checkpointing/manifest.h"

namespace baton {

inline constexpr const char* kHistoryFile = "history.jsonl";

// Consecutive steps with the same settings.
struct HistoryEntry {
  int64_t step = 0;               // The last one before them.
  int64_t last_step = INT64_MAX;  // The newest entry has no end.
  int64_t samples = 0;            // Consumed before them.
  bool branches = false;          // They follow a checkpoint of another run.
  Config config;                  // Resolved, as in a checkpoint.
  Manifest manifest;              // Only its config, run length, blend, fingerprints and environment are set.
  std::string directory;          // Where the job ran, which relative paths refer to. Empty if it is unknown.
  bool is_recorded = true;        // Otherwise it was worked out from a checkpoint.

  // The position in the training data at which one of these steps begins.
  int64_t first_sample(int64_t of_step) const { return samples + (of_step - 1 - step) * config.batch.global; }
};

class SettingsHistory {
 public:
  // Changes nothing, and any one rank may call it. Throws InputError if history.jsonl is damaged.
  explicit SettingsHistory(const std::filesystem::path& run_folder);

  // In the order of their steps. Those of an earlier version's run may leave gaps.
  const std::vector<HistoryEntry>& entries() const { return entries_; }

  // The settings of a step, counted from 1. Throws InputError, which says why, if they are not known. It does
  // not check that the run has come that far.
  const HistoryEntry& at(int64_t step) const;

 private:
  std::filesystem::path folder_;
  std::vector<HistoryEntry> entries_;
};

// Records that the steps after `start` run with the settings in `manifest`. Unless the job `resumes` the run
// in this folder, the history begins there. Only the holder of the run's lock calls it.
void record_settings(const std::filesystem::path& run_folder, const RunState& start, bool resumes,
                     const Manifest& manifest, const Notify& notify);

}  // namespace baton
