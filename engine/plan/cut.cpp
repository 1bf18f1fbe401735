// The linear partition problem: cut a sequence of weighted units into consecutive chunks so that the heaviest
// rank, which sets the pipeline's pace, is as light as possible.
//
// With one chunk on each rank, dynamic programming solves it exactly. The best value for chunks c onwards,
// when chunk c begins at unit b, is the minimum over its end e of
//
//   combine(weight of units b to e in chunk c, best value for chunks c + 1 onwards beginning at e)
//
// It runs twice: with max, to find the least possible weight of the heaviest chunk, and then with the sum of
// squares, to find the most even cut within that weight. With several chunks on a rank, that cut is the start
// of a local search, which is followed by a branch-and-bound search of all cuts if there are few enough.

#include "engine/plan/cut.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <tuple>

namespace baton {
namespace {

using Wide = __int128;  // Holds sums of squared weights.

Wide square(int64_t value) { return Wide{value} * value; }

// Chunk c is units bounds[c] up to bounds[c + 1].
using Bounds = std::vector<int>;

// Both ends are included.
struct UnitRange {
  int first = 0;
  int last = 0;
};

class Cutter {
 public:
  Cutter(const UnitWeights& weights, const std::vector<int>& rank_of_chunk)
      : rank_of_chunk_(rank_of_chunk),
        chunks_(static_cast<int>(weights.size())),
        units_(static_cast<int>(weights.front().size())),
        loads_(std::ranges::max(rank_of_chunk) + 1) {
    for (const auto& row : weights) {
      std::vector<int64_t>& sums = sums_.emplace_back(units_ + 1);
      std::partial_sum(row.begin(), row.end(), sums.begin() + 1);
    }
  }

  Bounds cut() {
    best_ = even_chunks();
    if (std::ssize(loads_) == chunks_) return best_;
    best_score_ = score(best_);
    while (move_units()) {
    }
    if (few_cuts()) {
      Bounds bounds = best_;
      std::vector<int64_t> loads(loads_.size());
      try_every_cut(0, bounds, loads);
    }
    return best_;
  }

 private:
  // Compared in order: the heaviest rank's weight, the sum of squares of the ranks' weights, and that of the
  // chunks' weights.
  using Score = std::tuple<int64_t, Wide, Wide>;

  int64_t weight(int chunk, int begin, int end) const { return sums_[chunk][end] - sums_[chunk][begin]; }

  // The latest end of `chunk` that leaves a unit for each later chunk.
  int last_end(int chunk) const { return units_ - (chunks_ - 1 - chunk); }

  // For each bound, the units at which it can lie if no chunk is empty or heavier than `limit`. At least one
  // such cut must exist.
  std::vector<UnitRange> bound_ranges(int64_t limit) const {
    std::vector<UnitRange> ranges(chunks_ + 1);
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      const std::vector<int64_t>& sums = sums_[chunk];
      const auto too_far = std::ranges::upper_bound(sums, sums[ranges[chunk].last] + limit);
      ranges[chunk + 1].last = static_cast<int>(too_far - sums.begin()) - 1;
    }
    ranges.back() = {units_, units_};
    for (int chunk = chunks_ - 1; chunk > 0; --chunk) {
      const std::vector<int64_t>& sums = sums_[chunk];
      const auto earliest = std::ranges::lower_bound(sums, sums[ranges[chunk + 1].first] - limit);
      ranges[chunk] = {std::max(chunk, static_cast<int>(earliest - sums.begin())),
                       std::min(ranges[chunk].last, ranges[chunk + 1].last - 1)};
    }
    return ranges;
  }

  // Minimises `combine(a chunk's weight, the value of the chunks after it)`. The caller knows that the
  // optimum has no chunk heavier than `limit`. Of two ends for a chunk, the later one is taken if
  // `prefers(its value, the earlier one's value)`.
  template <typename Value>
  std::pair<Value, Bounds> minimise(int64_t limit, const auto& combine, const auto& prefers) const {
    const std::vector<UnitRange> ranges = bound_ranges(limit);
    std::vector<Value> after(units_ + 1);  // By the unit at which the next chunk begins.
    std::vector<Value> values(units_ + 1);
    std::vector<std::vector<int>> ends(chunks_, std::vector<int>(units_));
    for (int chunk = chunks_ - 1; chunk >= 0; --chunk) {
      // Divide and conquer: a later begin never has an earlier best end. So the best end for the middle begin
      // bounds the ends for the begins on either side of it, and a chunk takes n log n steps instead of n^2.
      const auto solve = [&](const auto& self, UnitRange begins, UnitRange candidates) -> void {
        if (begins.first > begins.last) return;
        const int begin = std::midpoint(begins.first, begins.last);
        int best = std::max(candidates.first, begin + 1);
        values[begin] = combine(weight(chunk, begin, best), after[best]);
        for (int end = best + 1; end <= candidates.last; ++end) {
          const Value value = combine(weight(chunk, begin, end), after[end]);
          if (!prefers(value, values[begin])) continue;
          values[begin] = value;
          best = end;
        }
        ends[chunk][begin] = best;
        self(self, {begins.first, begin - 1}, {candidates.first, best});
        self(self, {begin + 1, begins.last}, {best, candidates.last});
      };
      solve(solve, ranges[chunk], ranges[chunk + 1]);
      std::swap(after, values);
    }
    Bounds bounds{0};
    for (int chunk = 0; chunk < chunks_; ++chunk) bounds.push_back(ends[chunk][bounds.back()]);
    return {after[0], bounds};
  }

  // The optimum if each chunk had a rank of its own. Among equals, earlier chunks are longer.
  Bounds even_chunks() const {
    int64_t upper_bound = 0;  // The heaviest chunk if all have the same number of units.
    const auto even_bound = [&](int64_t chunk) { return static_cast<int>(chunk * units_ / chunks_); };
    for (int chunk = 0; chunk < chunks_; ++chunk)
      upper_bound = std::max(upper_bound, weight(chunk, even_bound(chunk), even_bound(chunk + 1)));
    const auto heavier = [](int64_t own, int64_t rest) { return std::max(own, rest); };
    const int64_t heaviest = minimise<int64_t>(upper_bound, heavier, std::less()).first;

    // The total weight in excess of `heaviest`, which is zero at the optimum, and then the sum of squares.
    using Unevenness = std::pair<int64_t, Wide>;
    const auto add = [&](int64_t own, const Unevenness& rest) {
      return Unevenness{std::max<int64_t>(own - heaviest, 0) + rest.first, square(own) + rest.second};
    };
    return minimise<Unevenness>(heaviest, add, std::less_equal()).second;
  }

  Score score(const Bounds& bounds) {
    std::ranges::fill(loads_, 0);
    Wide chunk_squares = 0;
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      const int64_t own = weight(chunk, bounds[chunk], bounds[chunk + 1]);
      loads_[rank_of_chunk_[chunk]] += own;
      chunk_squares += square(own);
    }
    Wide rank_squares = 0;
    for (const int64_t load : loads_) rank_squares += square(load);
    return {std::ranges::max(loads_), rank_squares, chunk_squares};
  }

  bool keep_if_better(const Bounds& bounds) {
    const Score candidate = score(bounds);
    if (candidate >= best_score_) return false;
    best_ = bounds;
    best_score_ = candidate;
    return true;
  }

  // Tries every move of one or two units from one chunk to another, and keeps those that improve the score.
  // Two units are a whole block when blocks are cut in halves.
  bool move_units() {
    bool improved = false;
    Bounds bounds;
    for (const int count : {1, 2}) {
      for (int from = 0; from < chunks_; ++from) {
        for (int to = 0; to < chunks_ && best_[from + 1] - best_[from] > count; ++to) {
          bounds = best_;
          for (int i = std::min(from, to) + 1; i <= std::max(from, to); ++i)
            bounds[i] += to < from ? count : -count;
          improved = keep_if_better(bounds) || improved;
        }
      }
    }
    return improved;
  }

  // There are (units - 1) choose (chunks - 1) cuts.
  bool few_cuts() const {
    int64_t cuts = 1;
    for (int i = 1; i < chunks_ && cuts <= kMostCutsTried; ++i) cuts = cuts * (units_ - chunks_ + i) / i;
    return cuts <= kMostCutsTried;
  }

  void try_every_cut(int chunk, Bounds& bounds, std::vector<int64_t>& loads) {
    if (chunk == chunks_) {
      keep_if_better(bounds);
      return;
    }
    int64_t& load = loads[rank_of_chunk_[chunk]];
    const int64_t before = load;
    for (int end = chunk + 1 == chunks_ ? units_ : bounds[chunk] + 1; end <= last_end(chunk); ++end) {
      load = before + weight(chunk, bounds[chunk], end);
      if (load > std::get<0>(best_score_)) break;
      bounds[chunk + 1] = end;
      try_every_cut(chunk + 1, bounds, loads);
    }
    load = before;
  }

  const std::vector<int>& rank_of_chunk_;
  int chunks_;
  int units_;
  std::vector<std::vector<int64_t>> sums_;  // [chunk][unit]: the weight of the units before it.
  std::vector<int64_t> loads_;              // By rank; scratch for `score`.
  Bounds best_;
  Score best_score_;
};

}  // namespace

std::vector<int64_t> best_cut(const UnitWeights& weights, const std::vector<int>& rank_of_chunk) {
  const Bounds bounds = Cutter(weights, rank_of_chunk).cut();
  std::vector<int64_t> counts;
  for (size_t i = 1; i < bounds.size(); ++i) counts.push_back(bounds[i] - bounds[i - 1]);
  return counts;
}

}  // namespace baton
