#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "engine/comm/communicator.h"

namespace baton {

inline constexpr std::string_view kTraceFile = "trace.json";

std::string_view name_of(Phase phase);

// One step on one rank.
struct TracedStep {
  int64_t step = 0;
  int stage = 0;
  int64_t begin = 0;
  int64_t end = 0;
  std::vector<Trace::Event> events;
};

// A rank's latest steps, for a trace of all ranks whose size is bounded.
class RecentSteps {
 public:
  explicit RecentSteps(const Communicator& world) : world_(world) {}

  void add(TracedStep step);

  // In the Trace Event Format that Perfetto opens. All ranks call it together, and the first gets the text.
  std::string gather_trace() const;

 private:
  int64_t origin() const;

  Communicator world_;
  std::deque<TracedStep> steps_;
};

}  // namespace baton
