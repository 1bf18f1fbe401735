#include "engine/schedule/generators.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace baton {
namespace {

struct Shape {
  int stages;
  int chunks;  // On each rank.
  int micro_batches;
};

// One rank's tasks. Every pass on a chunk takes the next micro-batch, so a generator only names passes and
// chunks. Passes beyond the last micro-batch are dropped, and dropping tasks cannot cause a deadlock: a
// pattern that needs many micro-batches therefore serves for few.
class TaskList {
 public:
  explicit TaskList(const Shape& shape)
      : micro_batches_(shape.micro_batches), next_(static_cast<size_t>(shape.stages) * shape.chunks) {}

  void add(Pass pass, int chunk, int times = 1) {
    int& next = next_[chunk][static_cast<size_t>(pass)];
    for (; times > 0 && next < micro_batches_; --times) tasks_.push_back({pass, chunk, next++});
  }

  void add_rest(Pass pass, int chunk) { add(pass, chunk, micro_batches_); }

  std::vector<Task> take() { return std::move(tasks_); }

 private:
  int micro_batches_;
  std::vector<std::array<int, 4>> next_;  // [chunk, pass]
  std::vector<Task> tasks_;
};

void gpipe(const Shape&, int rank, TaskList& list) {
  list.add_rest(Pass::Forward, rank);
  list.add_rest(Pass::Backward, rank);
}

void one_f_one_b(const Shape& shape, int rank, TaskList& list) {
  list.add(Pass::Forward, rank, shape.stages - 1 - rank);
  for (int i = 0; i < shape.micro_batches; ++i) {
    list.add(Pass::Forward, rank);
    list.add(Pass::Backward, rank);
  }
}

// Micro-batches go through a rank's chunks in groups. A group smaller than the stages would leave the rank
// waiting for its first member to come round again, so a remainder is spread over the groups.
void interleaved(const Shape& shape, int rank, TaskList& list) {
  const int groups = std::max(1, shape.micro_batches / shape.stages);
  const auto group_size = [&](int group) { return (shape.micro_batches + groups - 1 - group) / groups; };
  std::vector<int> laps;  // Which of the rank's chunks each forward pass is on.
  for (int group = 0; group < groups; ++group) {
    for (int lap = 0; lap < shape.chunks; ++lap) laps.insert(laps.end(), group_size(group), lap);
  }

  // Two more forward passes for each later rank, where one would do, leave time for the transfers.
  const int warm_up = (shape.chunks - 1) * group_size(0) + 2 * (shape.stages - 1 - rank);
  for (int i = 0; i < std::ssize(laps) + warm_up; ++i) {
    if (i < std::ssize(laps)) list.add(Pass::Forward, laps[i] * shape.stages + rank);
    if (i >= warm_up) list.add(Pass::Backward, (shape.chunks - 1 - laps[i - warm_up]) * shape.stages + rank);
  }
}

// ZB-H1: 1F1B in which rank r puts off each weight pass by r micro-batches, to fill the pipeline's drain.
void zero_bubble(const Shape& shape, int rank, TaskList& list) {
  list.add(Pass::Forward, rank, shape.stages - 1 - rank);
  for (int i = 0; i < shape.micro_batches; ++i) {
    list.add(Pass::Forward, rank);
    list.add(Pass::BackwardInput, rank);
    if (i >= rank) list.add(Pass::BackwardWeight, rank);
  }
  list.add_rest(Pass::BackwardWeight, rank);
}

// ZB-V: the model runs down the ranks and back up, so the first rank also computes the loss.
void zero_bubble_v(const Shape& shape, int rank, TaskList& list) {
  const int down = rank;
  const int up = 2 * shape.stages - 1 - rank;
  const int below = shape.stages - rank;  // This rank and the later ones.
  const auto backward = [&](int chunk) {
    list.add(Pass::BackwardInput, chunk);
    list.add(Pass::BackwardWeight, chunk);
  };

  // Fill the time until micro-batch 0 has come back up, and then until its gradient has come down.
  list.add(Pass::Forward, down, 2 * below - 1);
  for (int i = 0; i < rank; ++i) {
    list.add(Pass::Forward, up);
    list.add(Pass::Forward, down);
  }
  for (int i = 0; i < std::max(shape.micro_batches, 2 * shape.stages - 1) - rank; ++i) {
    if (i >= below) {
      list.add(Pass::Forward, down);
      backward(down);
    }
    list.add(Pass::Forward, up);
    backward(up);
  }

  // Drain: input gradients go first, since other ranks wait for them.
  for (int i = 0; i < rank; ++i) {
    list.add(Pass::BackwardInput, down);
    list.add(Pass::BackwardInput, up);
  }
  for (int i = 0; i < below; ++i) backward(down);
  list.add_rest(Pass::BackwardWeight, up);
  list.add_rest(Pass::BackwardWeight, down);
}

auto generator(ScheduleKind kind, const Shape& shape) {
  switch (kind) {
    case ScheduleKind::OneFOneB:
      return one_f_one_b;
    case ScheduleKind::GPipe:
      return gpipe;
    case ScheduleKind::Interleaved:
      return shape.chunks == 1 ? one_f_one_b : interleaved;
    case ScheduleKind::ZeroBubble:
      return zero_bubble;
    case ScheduleKind::ZeroBubbleV:
      return zero_bubble_v;
    case ScheduleKind::Auto:
      break;
  }
  throw Error("the schedule \"auto\" has no generator: the planner chooses one of the others");
}

}  // namespace

int64_t chunks_per_rank(const PipelineConfig& pipeline) {
  if (pipeline.schedule == ScheduleKind::Interleaved) return pipeline.chunks;
  return pipeline.schedule == ScheduleKind::ZeroBubbleV ? 2 : 1;
}

Schedule make_schedule(const PipelineConfig& pipeline, int micro_batches) {
  const Shape shape{static_cast<int>(pipeline.stages), static_cast<int>(chunks_per_rank(pipeline)),
                    micro_batches};
  Schedule schedule{.micro_batches = micro_batches};
  for (int chunk = 0; chunk < shape.stages * shape.chunks; ++chunk) {
    const bool going_up = pipeline.schedule == ScheduleKind::ZeroBubbleV && chunk >= shape.stages;
    schedule.rank_of_chunk.push_back(going_up ? 2 * shape.stages - 1 - chunk : chunk % shape.stages);
  }
  for (int rank = 0; rank < shape.stages; ++rank) {
    TaskList list(shape);
    generator(pipeline.schedule, shape)(shape, rank, list);
    schedule.tasks.push_back(list.take());
  }
  return schedule;
}

}  // namespace baton
