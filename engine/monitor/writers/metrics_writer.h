#pragma once

#include <baton/config.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace baton {

// One step's values, as DeepSpeed's monitors take them.
struct TaggedStep {
  int64_t samples = 0;  // Consumed so far: the x axis.
  double time = 0;      // As `unix_time` gives it.
  std::vector<std::pair<std::string, double>> values;
};

// Thrown by a writer whose files were deleted or moved away. It is then opened again, and given all the
// steps.
class WriterFilesGone : public Error {
 public:
  explicit WriterFilesGone(const std::filesystem::path& file) : Error("{} is gone", file.string()) {}
};

// Copies a run's metrics.jsonl into another tool's format. Each job passes it all the steps from the first,
// so its files need no recovery after a kill. It has a thread to itself, where it may block, and it fails by
// throwing.
class MetricsWriter {
 public:
  virtual ~MetricsWriter() = default;
  virtual void write(const TaggedStep& step) = 0;
  virtual void flush() = 0;
  virtual void close() {}  // After the last flush.
};

// The run whose log the writers copy, as it is when the job starts.
struct MonitoredRun {
  Config config;
  std::filesystem::path folder;
  int64_t samples = 0;     // Consumed before this job.
  bool went_back = false;  // To an earlier checkpoint, so that steps may come out differently this time.
};

std::unique_ptr<MetricsWriter> open_tensorboard(const MonitoredRun& run, const Notify& warn);
std::unique_ptr<MetricsWriter> open_csv(const MonitoredRun& run, const Notify& warn);
std::unique_ptr<MetricsWriter> open_wandb(const MonitoredRun& run, const Notify& warn);

// Makes output_path/job_name this run's folder for the monitor `key`. If that holds such files from another
// run or program, recognised by `name_part`, it is left alone and a numbered folder beside it is taken.
std::filesystem::path claim_writer_folder(const MonitoredRun& run, const MonitorConfig::Files& files,
                                          std::string_view key, std::string_view name_part,
                                          const Notify& warn);

}  // namespace baton
