#include "engine/plan/drawing.h"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>

namespace baton {
namespace {

constexpr int kColumns = 84;
constexpr std::string_view kGap = " ~~ ";

char letter_at(const std::vector<Task>& tasks, const std::vector<Interval>& times, double time) {
  const auto found = std::ranges::upper_bound(times, static_cast<int64_t>(time), {}, &Interval::end);
  if (found == times.end() || static_cast<double>(found->start) > time) return '.';
  const Task& task = tasks[found - times.begin()];
  const std::string_view letters = task.micro_batch % 2 == 0 ? "FBIW" : "fbiw";
  return letters[static_cast<size_t>(task.pass)];
}

// The time that one column stands for when the middle of the step is left out. It is short enough to tell
// tasks apart, unless it must be longer to show all of the warm-up and the cool-down.
double close_up(const Timeline& timeline) {
  const auto tasks = static_cast<double>(timeline.tasks.front().size());
  const auto length = static_cast<double>(timeline.length);
  int64_t least_idle = timeline.length;
  for (int rank = 0; rank < std::ssize(timeline.tasks); ++rank)
    least_idle = std::min(least_idle, timeline.idle(rank));
  return std::max(length / tasks / 1.5, 2.5 * static_cast<double>(least_idle) / kColumns);
}

}  // namespace

std::string draw_timeline(const Schedule& schedule, const Timeline& timeline) {
  const auto length = static_cast<double>(timeline.length);
  const double column = std::min(length / kColumns, close_up(timeline));
  const bool cut = column < length / kColumns;
  const int side = (kColumns - static_cast<int>(cut ? kGap.size() : 0)) / 2;

  std::string text;
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    const auto draw = [&](double from) {
      for (int i = 0; i < side; ++i)
        text += letter_at(schedule.tasks[rank], timeline.tasks[rank], from + (i + 0.5) * column);
    };
    text += fmt::format("  stage {:<4}|", rank);
    draw(0);
    if (cut) text += kGap;
    draw(length - side * column);
    text += "|\n";
  }
  const bool split = std::ranges::count(schedule.tasks.front(), Pass::BackwardInput, &Task::pass) > 0;
  text += fmt::format("  F forward, {}, . idle; odd micro-batches in lower case\n",
                      split ? "I input gradient, W weight gradient" : "B backward");
  if (cut)
    text += fmt::format(" {}stands for the middle {:.1f}% of the step\n", kGap,
                        100 * (1 - 2 * side * column / length));
  return text;
}

}  // namespace baton
