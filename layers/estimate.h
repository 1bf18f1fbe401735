#pragma once

// How a layer tells the planner its cost and its memory. Each pass of a part has its estimate beside it, and
// tests/layers/memory_test.cpp checks every layer's estimates against the bytes that it really allocates.

#include <baton/spec.h>

#include <algorithm>
#include <cstdint>

namespace baton::layers {

inline LayerCost operator+(const LayerCost& a, const LayerCost& b) {
  return {a.forward + b.forward, a.backward_input + b.backward_input, a.backward_weight + b.backward_weight};
}

inline LayerTraffic operator+(const LayerTraffic& a, const LayerTraffic& b) {
  return {a.exchanges + b.exchanges, a.bytes + b.bytes};
}

// What a pass over one element costs, as the operations that a matrix product does in the same time.
inline constexpr double kStreamingCost = 15;    // Limited by memory: a copy, a sum, a rotation.
inline constexpr double kNormCost = 30;         // Its backward pass costs twice this.
inline constexpr double kExponentialCost = 40;  // An activation or a softmax.
inline constexpr double kDropoutCost = 80;

// What an operation costs in attention's products, which are small and waste a part along the diagonal.
inline constexpr double kSmallProductCost = 1.3;

// Follows the bytes of tensors through one pass, from zero at its start.
class MemoryEstimator {
 public:
  // A kernel runs: it leaves `result`, and holds `scratch` besides until it returns.
  void allocate(int64_t result, int64_t scratch = 0) {
    held_ += result;
    peak_ = std::max(peak_, held_ + scratch);
  }
  void release(int64_t bytes) { held_ -= bytes; }

  int64_t held() const { return held_; }
  int64_t peak() const { return peak_; }

 private:
  int64_t held_ = 0;
  int64_t peak_ = 0;
};

}  // namespace baton::layers
