#pragma once

// Simulates a schedule, to find when each task would start and end. A rank runs its tasks in order, and a
// task needs one result for its micro-batch:
//
//   forward on chunk c           the forward pass on chunk c - 1
//   backward on chunk c          the input gradient of chunk c + 1 (on the last chunk, its own forward pass)
//   weight gradient on chunk c   the input gradient of chunk c
//
// If tasks remain and no rank can start its next one, the schedule deadlocks.

#include <cstdint>
#include <functional>
#include <vector>

#include "engine/schedule/schedule.h"

namespace baton {

// Times are integers, so that every rank computes the same timeline and so the same order of transfers.
struct Costs {
  // A task's duration. Less than 1 counts as 1, so that no two tasks of a rank start at the same time.
  std::function<int64_t(const Task&)> task;

  // Entry c is the time that a tensor takes between chunks c and c + 1, in either direction, if they are on
  // different ranks. An empty vector means that transfers take no time.
  std::vector<int64_t> transfer;
};

struct Interval {
  int64_t start = 0;
  int64_t end = 0;
};

struct Timeline {
  std::vector<std::vector<Interval>> tasks;  // Shaped like Schedule::tasks.
  int64_t length = 0;                        // From the first start to the last end, over all ranks.

  int64_t idle(int rank) const;
  double bubble_fraction() const;  // Idle time over the length, averaged over the ranks.
};

// Starts each task as soon as its rank is free and its input has arrived. Throws Error on a deadlock.
Timeline simulate(const Schedule& schedule, const Costs& costs);

}  // namespace baton
