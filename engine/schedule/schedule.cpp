#include "engine/schedule/schedule.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "engine/schedule/simulator.h"

namespace baton {

std::string describe(const Task& task) {
  constexpr std::array kNames{"forward", "backward", "input gradient", "weight gradient"};
  return fmt::format("{} of micro-batch {} on chunk {}", kNames.at(static_cast<size_t>(task.pass)),
                     task.micro_batch, task.chunk);
}

void validate(const Schedule& schedule) {
  using Counts = std::array<int, 4>;  // By pass.
  std::vector<Counts> seen(schedule.chunks());
  bool split = false;
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    for (const Task& task : schedule.tasks[rank]) {
      if (task.chunk < 0 || task.chunk >= schedule.chunks() || schedule.rank_of_chunk[task.chunk] != rank) {
        throw Error("the schedule gives rank {} the {}, a chunk that it does not hold", rank, describe(task));
      }
      const int due = seen[task.chunk][static_cast<size_t>(task.pass)]++;
      if (task.micro_batch != due) {
        throw Error("the schedule has the {} where micro-batch {} is due", describe(task), due);
      }
      split = split || task.pass == Pass::BackwardInput;
    }
  }

  const int all = schedule.micro_batches;
  const Counts expected = split ? Counts{all, 0, all, all} : Counts{all, all, 0, 0};
  for (int chunk = 0; chunk < schedule.chunks(); ++chunk) {
    if (seen[chunk] != expected) {
      throw Error("the schedule does not give chunk {} every pass of {} micro-batches once", chunk, all);
    }
  }
  simulate(schedule, {.task = [](const Task&) { return 1; }});
}

std::vector<int> micro_batches_in_flight(const Schedule& schedule) {
  std::vector<int> now(schedule.chunks());
  std::vector<int> most(schedule.chunks());
  for (const auto& tasks : schedule.tasks) {
    for (const Task& task : tasks) {
      if (task.pass == Pass::Forward) most[task.chunk] = std::max(most[task.chunk], ++now[task.chunk]);
      if (gives_input_gradient(task.pass)) --now[task.chunk];
    }
  }
  return most;
}

}  // namespace baton
