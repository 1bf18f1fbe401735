#pragma once

#include <cstdint>
#include <vector>

namespace baton {

// [chunk][unit]: what a unit weighs if it lies in that chunk. None is negative.
using UnitWeights = std::vector<std::vector<int64_t>>;

// Cuts the units into one non-empty run for each chunk, and returns the runs' lengths. It first makes the
// heaviest rank as light as possible, then the ranks as even as possible (by the sum of squares), and then
// the chunks.
//
// With one chunk on each rank the result is optimal. With several, it is optimal if there are at most
// kMostCutsTried cuts, or if all units but the first and the last weigh the same in every chunk. Otherwise it
// is a local optimum: no move of one or two units from one chunk to another improves it.
std::vector<int64_t> best_cut(const UnitWeights& weights, const std::vector<int>& rank_of_chunk);

inline constexpr int64_t kMostCutsTried = 200'000;

}  // namespace baton
