#pragma once

// What a schedule's generator works with. To add a schedule, write a generator in a file of its own, declare
// it below, and name it in generators.cpp.

#include <array>
#include <utility>
#include <vector>

#include "engine/schedule/schedule.h"

namespace baton {

struct PipelineShape {
  int stages;
  int chunks;  // On each rank.
  int micro_batches;
};

// Collects one rank's tasks in order. A generator names only the pass and the chunk, and the list gives each
// task the next micro-batch that has not had that pass. Passes beyond the last micro-batch are dropped.
// Dropping tasks cannot cause a deadlock, so a pattern that was designed for many micro-batches also works
// for few.
class TaskList {
 public:
  explicit TaskList(const PipelineShape& shape)
      : micro_batches_(shape.micro_batches), next_(static_cast<size_t>(shape.stages) * shape.chunks) {}

  void add(Pass pass, int chunk, int times = 1) {
    int& next = next_[chunk][static_cast<size_t>(pass)];
    for (; times > 0 && next < micro_batches_; --times) tasks_.push_back({pass, chunk, next++});
  }

  void add_rest(Pass pass, int chunk) { add(pass, chunk, micro_batches_); }

  std::vector<Task> take() { return std::move(tasks_); }

 private:
  int micro_batches_;
  std::vector<std::array<int, 4>> next_;  // [chunk, pass]: the next micro-batch.
  std::vector<Task> tasks_;
};

// Each generator adds the tasks of one rank to `list`. The file of its name explains and draws the schedule
// (zero_bubble.cpp has both zero-bubble schedules).
void gpipe(const PipelineShape& shape, int rank, TaskList& list);
void one_f_one_b(const PipelineShape& shape, int rank, TaskList& list);
void interleaved_one_f_one_b(const PipelineShape& shape, int rank, TaskList& list);
void zero_bubble(const PipelineShape& shape, int rank, TaskList& list);
void zero_bubble_v(const PipelineShape& shape, int rank, TaskList& list);

}  // namespace baton
