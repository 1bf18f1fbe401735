#include "engine/schedule/simulator.h"

#include <algorithm>
#include <optional>

#include "base/error.h"

namespace baton {
namespace {

// When each activation and each gradient was produced.
class Results {
 public:
  Results(const Schedule& schedule, const Costs& costs)
      : schedule_(schedule),
        costs_(costs),
        outputs_(static_cast<size_t>(schedule.chunks()) * schedule.micro_batches),
        gradients_(outputs_.size()) {}

  // The time at which the input of `task` is on its rank, or nothing if that input has not been computed yet.
  std::optional<int64_t> ready(const Task& task) const {
    if (task.pass == Pass::Forward) return task.chunk == 0 ? 0 : arrival(outputs_, task.chunk - 1, task);
    if (task.pass == Pass::BackwardWeight) return arrival(gradients_, task.chunk, task);
    const bool last = task.chunk + 1 == schedule_.chunks();
    return last ? arrival(outputs_, task.chunk, task) : arrival(gradients_, task.chunk + 1, task);
  }

  void record(const Task& task, int64_t end) {
    if (task.pass == Pass::Forward) outputs_[index(task.chunk, task)] = end;
    if (gives_input_gradient(task.pass)) gradients_[index(task.chunk, task)] = end;
  }

 private:
  size_t index(int chunk, const Task& task) const {
    return static_cast<size_t>(chunk) * schedule_.micro_batches + task.micro_batch;
  }

  std::optional<int64_t> arrival(const std::vector<int64_t>& ends, int source, const Task& task) const {
    const int64_t end = ends[index(source, task)];
    if (end == 0) return std::nullopt;
    const bool local = schedule_.rank_of_chunk[source] == schedule_.rank_of_chunk[task.chunk];
    return local || costs_.transfer.empty() ? end : end + costs_.transfer[std::min(source, task.chunk)];
  }

  const Schedule& schedule_;
  const Costs& costs_;
  std::vector<int64_t> outputs_;  // [chunk, micro-batch]; 0 until produced.
  std::vector<int64_t> gradients_;
};

}  // namespace

int64_t Timeline::idle(int rank) const {
  int64_t rest = length;
  for (const Interval& task : tasks[rank]) rest -= task.end - task.start;
  return rest;
}

double Timeline::bubble_fraction() const {
  double sum = 0;
  for (int rank = 0; rank < std::ssize(tasks); ++rank) sum += static_cast<double>(idle(rank));
  return sum / static_cast<double>(length) / static_cast<double>(tasks.size());
}

Timeline simulate(const Schedule& schedule, const Costs& costs) {
  Timeline timeline{.tasks = std::vector<std::vector<Interval>>(schedule.ranks())};
  Results results(schedule, costs);
  for (bool progress = true; progress;) {
    progress = false;
    for (int rank = 0; rank < schedule.ranks(); ++rank) {
      std::vector<Interval>& done = timeline.tasks[rank];
      while (done.size() < schedule.tasks[rank].size()) {
        const Task& task = schedule.tasks[rank][done.size()];
        const std::optional<int64_t> ready = results.ready(task);
        if (!ready) break;
        const int64_t start = std::max(*ready, done.empty() ? 0 : done.back().end);
        const int64_t end = start + std::max<int64_t>(costs.task(task), 1);
        done.push_back({start, end});
        results.record(task, end);
        timeline.length = std::max(timeline.length, end);
        progress = true;
      }
    }
  }

  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    if (const size_t done = timeline.tasks[rank].size(); done < schedule.tasks[rank].size()) {
      throw Error("the schedule deadlocks: rank {} can never start the {}", rank,
                  describe(schedule.tasks[rank][done]));
    }
  }
  return timeline;
}

}  // namespace baton
