#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace baton {

// What each rank does during one step.
struct StepPicture {
  struct Span {
    std::string phase;
    double begin = 0;  // In milliseconds if it was measured.
    double length = 0;
    int64_t chunk = -1;
    int64_t micro_batch = -1;
  };
  struct Row {
    int64_t rank = 0;
    int64_t stage = 0;
    std::vector<Span> spans;  // One that lies inside another follows it.
  };

  int64_t step = 0;  // 0 if it is planned.
  std::vector<Row> rows;
  int64_t rows_left_out = 0;  // To keep the page small.
};

// The last step in a trace that Baton wrote. Throws InputError for any other file.
StepPicture measured_step(const std::filesystem::path& trace);

// One pipeline's schedule if all its chunks cost the same; nothing if `config_json` does not settle it, or it
// is too large to draw. `replicas` is 0 where it is unknown.
std::optional<StepPicture> planned_step(const std::string& config_json, int64_t replicas);

}  // namespace baton
