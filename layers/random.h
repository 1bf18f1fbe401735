#pragma once

#include <baton/spec.h>

#include <cstdint>
#include <span>
#include <string_view>

namespace baton {

// Gives out a run's random streams by name. A stream is only a Philox key, and a random number is a pure
// function of that key and a counter. So there is no generator state to save for recomputation, for resuming
// or for a new partition.
class CounterRng {
 public:
  explicit CounterRng(uint64_t seed) : seed_(seed) {}

  uint64_t stream(std::string_view name) const;

  // Fills `values` with a parameter's initial value, flattened, from element `offset` on.
  void initialize(const ParameterSpec& parameter, int64_t offset, std::span<float> values) const;

 private:
  uint64_t seed_;
};

}  // namespace baton
