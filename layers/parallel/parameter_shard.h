#pragma once

#include <baton/spec.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace baton {

// The part of a parameter that one tensor-parallel and expert-parallel rank holds. It keeps the elements in
// their order, so a range of the whole is also a range of the shard.
class ParameterShard {
 public:
  ParameterShard(const ParameterSpec& parameter, const ModelParallelRank& mp_rank);

  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t elements() const { return repeats_ * held_; }

  // The largest number that divides the place and the size of each of its runs, and of each expert's matrix.
  int64_t alignment() const;

  // How many of the whole parameter's elements before `position` it has.
  int64_t elements_before(int64_t position) const;

  // Calls `visit(offset, position, size)` for each run of its elements in `range` that lie together in the
  // whole parameter, at `position`.
  template <typename Visit>
  void for_each_run(IndexRange range, const Visit& visit) const {
    for (int64_t offset = range.begin; offset < range.end;) {
      const IndexRange run = run_from(offset);
      const int64_t size = std::min(run.size(), range.end - offset);
      visit(offset, run.begin, size);
      offset += size;
    }
  }

 private:
  IndexRange run_from(int64_t offset) const;

  // From `start_` on, the whole parameter has `repeats_` stretches of `period_` elements. The shard has
  // `runs_` of each, which make `held_` elements.
  std::vector<int64_t> shape_;
  int64_t start_ = 0;
  int64_t repeats_ = 1;
  int64_t period_ = 0;
  int64_t held_ = 0;
  std::vector<IndexRange> runs_;
};

}  // namespace baton
