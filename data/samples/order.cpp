// Shuffles and blends without an index in memory. Megatron builds arrays that list every sample of the run;
// here the sample at a position is computed from that position alone. So a run starts at once, and resumes
// from a count of samples.

#include "data/samples/order.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

namespace baton {

// A Feistel network is a keyed permutation of the numbers below a power of four. Applying it again until the
// result is below `size` gives a permutation of [0, size). This is the cycle walking of Black and Rogaway
// (2002). Each half has at least four bits, because smaller halves would favour some orders.
int64_t permute(int64_t index, int64_t size, uint64_t key) {
  constexpr uint64_t kRounds = 8;
  const int half = std::max(4, (static_cast<int>(std::bit_width(static_cast<uint64_t>(size - 1))) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    uint64_t left = value >> half;
    uint64_t right = value & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (mix(key, right * kRounds + round) & mask));
    }
    value = left << half | right;
  } while (value >= static_cast<uint64_t>(size));
  return static_cast<int64_t>(value);
}

Blend::Blend(std::span<const double> weights) {
  const long double total = std::accumulate(weights.begin(), weights.end(), 0.0L);
  for (const double weight : weights) {
    cumulative_.push_back(cumulative_.back() + std::max(1LL, std::llround(weight / total * 0x1p52L)));
  }
}

int64_t Blend::lower_count(size_t begin, size_t middle, size_t end, int64_t positions) const {
  const __int128_t lower = cumulative_[middle] - cumulative_[begin];
  const __int128_t both = cumulative_[end] - cumulative_[begin];
  return static_cast<int64_t>((positions * lower + both / 2) / both);
}

// A binary search over the sources. Of the first n positions, the lower half of the sources gets its share of
// the weight, rounded. A position belongs to the lower half if it raises that count. The chosen half then
// divides its own positions in the same way.
Blend::Pick Blend::pick(int64_t position) const {
  size_t begin = 0;
  size_t end = cumulative_.size() - 1;
  while (end - begin > 1) {
    const size_t middle = std::midpoint(begin, end);
    const int64_t taken = lower_count(begin, middle, end, position);
    if (lower_count(begin, middle, end, position + 1) > taken) {
      end = middle;
      position = taken;
    } else {
      begin = middle;
      position -= taken;
    }
  }
  return {begin, position};
}

std::vector<int64_t> Blend::counts(int64_t positions) const {
  std::vector<int64_t> counts;
  const auto deal = [&](const auto& self, size_t begin, size_t end, int64_t count) -> void {
    if (end - begin == 1) return counts.push_back(count);
    const size_t middle = std::midpoint(begin, end);
    const int64_t taken = lower_count(begin, middle, end, count);
    self(self, begin, middle, taken);
    self(self, middle, end, count - taken);
  };
  deal(deal, 0, cumulative_.size() - 1, positions);
  return counts;
}

double Blend::share(size_t source) const {
  return static_cast<double>(cumulative_[source + 1] - cumulative_[source]) /
         static_cast<double>(cumulative_.back());
}

}  // namespace baton
