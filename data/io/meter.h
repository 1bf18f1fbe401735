#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "data/io/progress.h"

namespace baton {

// Counts the bytes of one activity, and tells the observer a few times a second.
class Meter {
 public:
  Meter(const DataObserver& observer, std::string activity, int64_t total)
      : observer_(observer), activity_(std::move(activity)), total_(total) {}

  // A count of 0 only shows that the work is not stuck.
  void advance(int64_t bytes) {
    done_ += bytes;
    if (Clock::now() >= due_) report();
  }

  void report() {
    due_ = Clock::now() + std::chrono::milliseconds(200);
    observer_.progress(activity_, total_ > 0 ? std::min(done_, total_) : done_, total_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  const DataObserver& observer_;
  std::string activity_;
  int64_t total_;
  int64_t done_ = 0;
  Clock::time_point due_;
};

}  // namespace baton
