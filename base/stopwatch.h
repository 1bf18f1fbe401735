#pragma once

#include <chrono>
#include <utility>

namespace baton {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  // One that was started this much earlier.
  Stopwatch advanced_by(std::chrono::milliseconds time) const {
    Stopwatch earlier = *this;
    earlier.start_ -= time;
    return earlier;
  }

  // The seconds so far; then starts again.
  double lap() {
    const Clock::time_point now = Clock::now();
    return std::chrono::duration<double>(now - std::exchange(start_, now)).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace baton
