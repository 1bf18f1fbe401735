#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/monitor/trace_file.h"

namespace baton {

// Where one rank's step went. Trivially copyable, so that it travels as bytes.
struct StepTimes {
  enum Column : size_t { Forward, Backward, Gradients, Waiting, Optimizer, Other, kColumns };

  int64_t stage = 0;
  std::array<double, kColumns> milliseconds{};
};

// Time counts for the innermost span, so the columns add up to the step.
StepTimes times_of(const TracedStep& step);

// The ranks' mean, under the names of DeepSpeed's timers.
std::map<std::string, std::vector<double>> timer_statistics(std::span<const StepTimes> ranks);

// Each stage's mean times over some steps.
class BreakdownTable {
 public:
  // Whether the ranks have the stages that they had in the steps so far.
  bool fits(std::span<const StepTimes> ranks) const;
  void add(int64_t step, std::span<const StepTimes> ranks);

  // The table as text, or nothing if it has no steps; then starts again.
  std::string take();

 private:
  int64_t first_step_ = 0;
  int64_t last_step_ = 0;
  std::vector<StepTimes> sums_;  // By rank.
};

}  // namespace baton
