#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "base/error.h"

namespace baton {

// The callbacks through which slow work on data reports. Both are called only on the caller's thread.
struct DataObserver {
  Notify notify = [](const std::string&) {};

  // Called at least once a second for as long as work advances, and never while it is stuck. `activity` is
  // such as "tokenizing corpus/a.jsonl"; the counts are bytes, and `total` is 0 where it is unknown.
  std::function<void(std::string_view activity, int64_t done, int64_t total)> progress =
      [](std::string_view, int64_t, int64_t) {};
};

}  // namespace baton
