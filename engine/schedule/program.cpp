#include "engine/schedule/program.h"

#include <algorithm>
#include <optional>

namespace baton {
namespace {

struct Event {
  int64_t time = 0;
  int order = 0;  // Breaks ties in time: transfers come first, by their sender's rank, and then the task.
  Instruction instruction;

  bool operator<(const Event& other) const {
    return time != other.time ? time < other.time : order < other.order;
  }
};

// The task on a neighbouring chunk that takes the result of `task`.
std::optional<Task> consumer(const Schedule& schedule, Task task) {
  if (task.pass == Pass::BackwardWeight) return std::nullopt;
  task.chunk += task.pass == Pass::Forward ? 1 : -1;
  if (task.chunk < 0 || task.chunk == schedule.chunks()) return std::nullopt;
  return task;
}

}  // namespace

std::vector<Program> lower(const Schedule& schedule, const Timeline& timeline) {
  using Kind = Instruction::Kind;
  // The events that one rank causes, on itself or on another rank, arise in sorted order, so a merge is
  // enough.
  std::vector<std::vector<Event>> events(schedule.ranks());
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    std::vector<std::vector<Event>> caused(schedule.ranks());
    for (size_t i = 0; i < schedule.tasks[rank].size(); ++i) {
      const Task& task = schedule.tasks[rank][i];
      const auto [start, end] = timeline.tasks[rank][i];
      caused[rank].push_back({start, schedule.ranks(), {Kind::Compute, task}});

      const std::optional<Task> next = consumer(schedule, task);
      const int peer = next ? schedule.rank_of_chunk[next->chunk] : rank;
      if (peer == rank) continue;
      caused[rank].push_back({end, rank, {Kind::Send, *next, peer}});
      caused[peer].push_back({end, rank, {Kind::Receive, *next, rank}});
    }
    for (int other = 0; other < schedule.ranks(); ++other) {
      std::vector<Event>& all = events[other];
      const auto added = all.insert(all.end(), caused[other].begin(), caused[other].end());
      std::inplace_merge(all.begin(), added, all.end());
    }
  }

  std::vector<Program> programs(schedule.ranks());
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    programs[rank].reserve(events[rank].size());
    for (const Event& event : events[rank]) programs[rank].push_back(event.instruction);
  }
  return programs;
}

std::vector<Program> evaluation_programs(const std::vector<int>& rank_of_chunk, int micro_batches) {
  Schedule schedule{micro_batches, rank_of_chunk};
  schedule.tasks.resize(std::ranges::max(rank_of_chunk) + 1);
  // A wave moves every micro-batch in the pipeline on by one chunk, so it depends only on the wave before it.
  for (int wave = 0; wave < micro_batches + schedule.chunks() - 1; ++wave) {
    for (int chunk = std::min(wave, schedule.chunks() - 1); chunk >= 0 && wave - chunk < micro_batches;
         --chunk) {
      schedule.tasks[rank_of_chunk[chunk]].push_back({Pass::Forward, chunk, wave - chunk});
    }
  }
  return lower(schedule, simulate(schedule, {.task = [](const Task&) { return 1; }}));
}

}  // namespace baton
