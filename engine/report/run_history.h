#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "engine/monitor/job_log.h"
#include "engine/report/series.h"
#include "engine/report/step_picture.h"

namespace baton {

// What a report knows of one run.
struct RunHistory {
  std::string name;
  std::string config;  // The text of config.json, if there is one.
  int64_t last_step = 0;
  std::map<std::string, Series, std::less<>> series;  // The log's numbers, and `seconds` of steps so far.
  std::vector<JobRecord> jobs;
  std::optional<StepPicture> picture;
};

// The run may be under way. Only its metrics.jsonl is needed, and a folder without one throws InputError; any
// other damage is passed over with a notice.
RunHistory read_run_history(const std::filesystem::path& folder, const Notify& notify);

}  // namespace baton
