#include "launcher/runtime/diagnosis.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "base/units.h"

namespace baton {
namespace {

constexpr size_t kMostNamed = 4;

std::vector<RankView> select(std::span<const RankView> ranks, const auto& condition) {
  std::vector<RankView> chosen;
  std::ranges::copy_if(ranks, std::back_inserter(chosen), condition);
  return chosen;
}

std::string list(const std::vector<RankView>& ranks, const auto& describe) {
  std::vector<std::string> items;
  for (size_t i = 0; i < std::min(ranks.size(), kMostNamed); ++i) items.push_back(describe(ranks[i]));
  if (ranks.size() > kMostNamed)
    items.push_back(fmt::format("likewise {}", plural(std::ssize(ranks) - kMostNamed, "other rank")));
  return fmt::to_string(fmt::join(items, "; "));
}

}  // namespace

std::string describe_rank(const RankView& view) {
  const std::string stage = view.status.stage < 0 ? "" : fmt::format(", stage {}", view.status.stage);
  return fmt::format("rank {} ({}{})", view.rank, view.host, stage);
}

std::string describe_operation(const Activity::Status& status) {
  const std::string operation = status.operation.data();
  return status.step == 0 ? operation : fmt::format("{} in step {}", operation, status.step);
}

std::string diagnose(std::span<const RankView> ranks, double timeout) {
  constexpr std::string_view kResume = "The same command resumes from the last checkpoint.";
  const auto silent =
      select(ranks, [&](const RankView& r) { return r.silent_seconds > std::min(timeout / 2, 5.0); });
  if (!silent.empty()) {
    return fmt::format("{}. The process is frozen or dead, or its node or network is down. {}",
                       list(silent,
                            [](const RankView& r) {
                              return fmt::format("{} has not answered for {:.0f} s, and was last {}",
                                                 describe_rank(r), r.silent_seconds,
                                                 describe_operation(r.status));
                            }),
                       kResume);
  }
  const auto stuck = select(ranks, [](const RankView& r) { return r.status.waits == 0; });
  if (!stuck.empty()) {
    return fmt::format("{}. If that is only slow, raise timeout_seconds. {}",
                       list(stuck,
                            [&](const RankView& r) {
                              return fmt::format("{} made no progress for {} s while {}", describe_rank(r),
                                                 timeout, describe_operation(r.status));
                            }),
                       kResume);
  }
  return fmt::format("every rank has waited for another for {} s: {}. Check the network between them. {}",
                     timeout,
                     list({ranks.begin(), ranks.end()},
                          [](const RankView& r) {
                            return fmt::format("{} is {}", describe_rank(r), describe_operation(r.status));
                          }),
                     kResume);
}

}  // namespace baton
