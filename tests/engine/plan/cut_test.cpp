#include "engine/plan/cut.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <random>

#include "engine/schedule/generators.h"

namespace baton {
namespace {

using Counts = std::vector<int64_t>;
using Score = std::array<int64_t, 3>;  // The heaviest rank, the ranks' squares, the chunks' squares.

Score score(const Counts& counts, const UnitWeights& weights, const std::vector<int>& ranks) {
  Score result{};
  std::vector<int64_t> loads(ranks.size());
  int64_t begin = 0;
  for (size_t chunk = 0; chunk < counts.size(); begin += counts[chunk++]) {
    const auto first = weights[chunk].begin() + begin;
    const int64_t weight = std::reduce(first, first + counts[chunk]);
    loads[ranks[chunk]] += weight;
    result[2] += weight * weight;
  }
  result[0] = std::ranges::max(loads);
  result[1] = std::inner_product(loads.begin(), loads.end(), loads.begin(), int64_t{0});
  return result;
}

Score brute_force(const UnitWeights& weights, const std::vector<int>& ranks) {
  const size_t units = weights.front().size();
  Score best{INT64_MAX};
  for (unsigned cuts = 0; cuts < 1U << (units - 1); ++cuts) {
    if (std::popcount(cuts) + 1 != std::ssize(ranks)) continue;
    Counts counts{1};
    for (size_t gap = 0; gap + 1 < units; ++gap) {
      if ((cuts >> gap & 1) != 0) counts.push_back(0);
      ++counts.back();
    }
    best = std::min(best, score(counts, weights, ranks));
  }
  return best;
}

std::vector<int> placement(int stages, ScheduleKind kind, int chunks = 2) {
  return make_schedule({stages, kind, chunks}, 1).rank_of_chunk;
}

TEST(Cut, EqualsBruteForce) {
  using enum ScheduleKind;
  std::mt19937 random(5);
  for (int trial = 0; trial < 600; ++trial) {
    const std::vector<int> ranks =
        placement(1 + trial % 4, std::array{OneFOneB, Interleaved, ZeroBubbleV}[trial % 3]);
    const size_t units = ranks.size() + random() % (13 - ranks.size());
    const unsigned spread = trial % 5 == 0 ? 3 : 1000;  // Many ties and zeros, or few.
    UnitWeights weights(ranks.size(), std::vector<int64_t>(units));
    for (auto& row : weights) std::ranges::generate(row, [&] { return random() % spread; });
    if (trial % 7 != 0) std::ranges::fill(weights, Counts(weights.front()));

    const Counts counts = best_cut(weights, ranks);
    ASSERT_EQ(std::reduce(counts.begin(), counts.end()), units) << trial;
    ASSERT_GE(std::ranges::min(counts), 1) << trial;
    ASSERT_EQ(score(counts, weights, ranks), brute_force(weights, ranks)) << trial;
  }
}

// Trying every end for every begin would take 10^11 steps here.
TEST(Cut, HandlesVeryManyUnits) {
  const UnitWeights weights(4, std::vector<int64_t>(200'002, 7));
  EXPECT_EQ(best_cut(weights, placement(4, ScheduleKind::OneFOneB)),
            (Counts{50'001, 50'001, 50'000, 50'000}));
}

// Equal blocks can be dealt out one by one, each to the lightest rank; that is the optimum.
TEST(Cut, IsExactForEqualBlocksWhereThereAreTooManyCutsToTry) {
  constexpr int64_t kBlock = 100;
  std::mt19937 random(7);
  for (int trial = 0; trial < 60; ++trial) {
    const int stages = 4 + trial % 5;
    const std::vector<int> ranks = placement(
        stages, trial % 2 == 0 ? ScheduleKind::ZeroBubbleV : ScheduleKind::Interleaved, 2 + trial % 3);
    std::vector<int64_t> units(40 + random() % 40, kBlock);
    units.front() = static_cast<int64_t>(random() % kBlock);
    units.back() = static_cast<int64_t>(random() % (9 * kBlock));

    std::vector<int64_t> loads(stages);
    for (const int rank : ranks) loads[rank] += kBlock;
    loads[ranks.front()] += units.front() - kBlock;
    loads[ranks.back()] += units.back() - kBlock;
    for (size_t dealt = ranks.size(); dealt < units.size(); ++dealt)
      *std::ranges::min_element(loads) += kBlock;

    const UnitWeights weights(ranks.size(), units);
    EXPECT_EQ(score(best_cut(weights, ranks), weights, ranks)[0], std::ranges::max(loads)) << trial;
  }
}

}  // namespace
}  // namespace baton
