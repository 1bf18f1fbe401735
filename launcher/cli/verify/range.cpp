#include "launcher/cli/verify/range.h"

#include <algorithm>

#include "base/wording.h"
#include "checkpointing/store.h"

namespace baton {
namespace {

// Where a replay could start, for a message.
std::string starting_points(const std::vector<int64_t>& saved, const SettingsHistory& history) {
  constexpr size_t kShown = 8;
  std::string text = "It has no checkpoints.";
  if (saved.size() > kShown) {
    text =
        fmt::format("It has {} checkpoints, from step {} to {}.", saved.size(), saved.front(), saved.back());
  } else if (!saved.empty()) {
    text =
        fmt::format("It has {} of step {}.", saved.size() == 1 ? "only that" : "those", listed(saved, "and"));
  }
  if (!history.entries().empty() && is_start_of_run(history, history.entries().front().step))
    text += fmt::format(" --from {} replays it from its start.", history.entries().front().step);
  return text;
}

}  // namespace

std::vector<int64_t> checkpoint_steps(const std::filesystem::path& run_folder) {
  std::vector<int64_t> steps;
  for (const std::string& name : CheckpointStore(run_folder).list())
    steps.push_back(CheckpointStore::step_of(name).value());
  std::ranges::sort(steps);
  return steps;
}

bool is_start_of_run(const SettingsHistory& history, int64_t step) {
  if (history.entries().empty() || history.entries().front().step != step) return false;
  return step == 0 || history.entries().front().branches;
}

ReplayRange choose_range(const std::filesystem::path& run_folder, const SettingsHistory& history,
                         int64_t last_logged, std::optional<int64_t> from, std::optional<int64_t> steps,
                         const Notify& notify) {
  const std::vector<int64_t> saved = checkpoint_steps(run_folder);
  const int64_t last = std::max(last_logged, saved.empty() ? 0 : saved.back());
  const auto refuse = [&](const std::string& what) {
    throw InputError("the run in {} has no checkpoint {}. {}", run_folder.string(), what,
                     starting_points(saved, history));
  };
  if (!from && saved.empty()) refuse("to replay from");
  ReplayRange range{from ? *from : saved.front()};
  if (std::ranges::count(saved, range.from) == 0 && !is_start_of_run(history, range.from)) {
    if (range.from == 0) history.at(1);  // It says why the first step cannot be replayed.
    refuse(fmt::format("of step {} to replay from", range.from));
  }
  if (range.from >= last)
    refuse(fmt::format("in range: it ends at step {}, so no step follows that to replay", last));

  const auto next = std::ranges::upper_bound(saved, range.from);
  range.to = next == saved.end() ? last : *next;
  if (steps) range.to = range.from + std::min(*steps, last - range.from);
  if (steps && *steps > last - range.from)
    notify(fmt::format("the run ends at step {}, so the replay does too", last));
  for (int64_t step = range.from; step < range.to;) step = history.at(step + 1).last_step;
  return range;
}

}  // namespace baton
