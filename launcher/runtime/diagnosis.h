#pragma once

#include <span>
#include <string>

#include "engine/comm/activity.h"

namespace baton {

// What the watchdog last heard from a rank.
struct RankView {
  int rank = 0;
  std::string host;
  Activity::Status status;
  double silent_seconds = 0;
};

// "rank 2 (node7, stage 2)"
std::string describe_rank(const RankView& view);

// "computing ... in step 812"
std::string describe_operation(const Activity::Status& status);

// Says who holds up a job that has stalled for `timeout` seconds: the ranks that have gone silent, or else
// those that are not waiting for another.
std::string diagnose(std::span<const RankView> ranks, double timeout);

}  // namespace baton
