#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include <baton/spec.h>

namespace baton {

// Hands out a run's random streams by name. A stream is only a Philox key, and a draw is a pure function of
// it and a counter, so recomputation, resuming and re-partitioning have no generator state to carry.
class RngTracker {
 public:
  explicit RngTracker(uint64_t seed) : seed_(seed) {}

  uint64_t stream(std::string_view name) const;

  // Elements `offset` onward of a parameter's initial value.
  void initialize(const ParameterSpec& parameter, int64_t offset, std::span<float> values) const;

 private:
  uint64_t seed_;
};

}  // namespace baton
