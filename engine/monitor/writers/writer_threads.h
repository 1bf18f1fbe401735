#pragma once

#include <filesystem>
#include <memory>
#include <string_view>
#include <thread>
#include <vector>

#include "engine/monitor/console.h"
#include "engine/monitor/writers/metrics_writer.h"

namespace baton {

// Keeps the monitors that a config enables up to date with a run's log. Each has a thread that follows the
// file, so training never waits for one. One that fails draws a warning and is left off.
class WriterThreads {
 public:
  WriterThreads(const MonitoredRun& run, const std::filesystem::path& log, Console& console);

  // Lets them catch up, but gives up on one that takes too long.
  ~WriterThreads();

  WriterThreads(const WriterThreads&) = delete;
  WriterThreads& operator=(const WriterThreads&) = delete;

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
  std::vector<std::pair<std::string_view, std::thread>> threads_;  // With the monitor's key.
};

}  // namespace baton
