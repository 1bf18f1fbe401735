#pragma once

// GELU needs the standard normal distribution. Its tail past |x| is exp(-x^2 / 2) times a smooth function of
// t = 1 / (1 + |x| / 4), which t P(t) gives to within 4e-9 of the tail's value for a minimax polynomial P.
// That is cheaper than erf, and the density shares the exponential.

#include <array>

namespace baton {

// P's coefficients, from the highest power down. Device code can call a function, but cannot read a constant
// array of the host's.
constexpr std::array<float, 7> normal_tail_polynomial() {
  return {-0.0918479411f, 0.342619601f, -0.268631927f, 0.282489097f,
          0.024258096f,   0.11230189f,  0.0988111798f};
}

}  // namespace baton
