#include "data/samples/packing.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>
#include <utility>

namespace baton {

std::vector<int32_t> pack_best_fit(std::span<const int32_t> lengths, int32_t capacity) {
  std::vector<int32_t> longest_first(lengths.size());
  std::iota(longest_first.begin(), longest_first.end(), 0);
  std::ranges::stable_sort(longest_first, std::greater(), [&](int32_t example) { return lengths[example]; });

  std::vector<int32_t> sample_of(lengths.size());
  std::set<std::pair<int32_t, int32_t>>
      rooms;  // The tokens that a sample still has room for, and the sample.
  for (const int32_t example : longest_first) {
    auto best = rooms.lower_bound({lengths[example], 0});
    if (best == rooms.end()) best = rooms.emplace(capacity, static_cast<int32_t>(rooms.size())).first;
    auto room = rooms.extract(best);
    room.value().first -= lengths[example];
    sample_of[example] = room.value().second;
    rooms.insert(std::move(room));
  }

  std::vector<int32_t> numbers(rooms.size(), -1);
  int32_t next = 0;
  for (int32_t& sample : sample_of) {
    if (numbers[sample] < 0) numbers[sample] = next++;
    sample = numbers[sample];
  }
  return sample_of;
}

}  // namespace baton
