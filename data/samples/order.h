#pragma once

// Decides which sample comes at a position. The arithmetic is all in integers, so every machine agrees.

#include <cstdint>
#include <span>
#include <vector>

namespace baton {

// Output number `counter` of the SplitMix64 generator (Steele et al., 2014) that starts from `key`.
constexpr uint64_t mix(uint64_t key, uint64_t counter) {
  uint64_t x = key + (counter + 1) * 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// Where `index` goes under the permutation of [0, size) that `key` chooses.
int64_t permute(int64_t index, int64_t size, uint64_t key);

// Assigns each position to a source, in proportion to the sources' weights. Of the first n positions, each
// source gets its share to within log2(sources) + 1, for every n.
class Blend {
 public:
  struct Pick {
    size_t source = 0;
    int64_t position = 0;  // How often this source was picked before.
  };

  explicit Blend(std::span<const double> weights);  // At least one; all positive and finite.

  Pick pick(int64_t position) const;
  double share(size_t source) const;

  // How often each source is picked at the first `positions`.
  std::vector<int64_t> counts(int64_t positions) const;

 private:
  // The sources [begin, end) have `positions` positions between them. Returns how many of those go to the
  // sources before `middle`.
  int64_t lower_count(size_t begin, size_t middle, size_t end, int64_t positions) const;

  std::vector<int64_t> cumulative_{0};
};

}  // namespace baton
