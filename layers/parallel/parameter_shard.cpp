#include "layers/parallel/parameter_shard.h"

#include <functional>
#include <numeric>

namespace baton {

ParameterShard::ParameterShard(const ParameterSpec& parameter, const ModelParallelRank& mp_rank)
    : shape_(parameter.shape) {
  const auto product = [](auto from, auto to) {
    return std::reduce(from, to, int64_t{1}, std::multiplies());
  };
  if (parameter.per_expert) {
    const IndexRange experts = mp_rank.experts.of(shape_[0]);
    start_ = experts.begin * product(shape_.begin() + 1, shape_.end());
    shape_[0] = experts.size();
  }
  if (!parameter.split || mp_rank.tensor.count == 1) {
    period_ = held_ = product(shape_.begin(), shape_.end());
    runs_ = {{0, period_}};
    return;
  }

  const auto cut = shape_.begin() + parameter.split->dimension;
  const int64_t stride = product(cut + 1, shape_.end());
  const std::vector<int64_t> sections =
      parameter.split->sections.empty() ? std::vector{*cut} : parameter.split->sections;
  repeats_ = product(shape_.begin(), cut);
  *cut = 0;
  for (const int64_t section : sections) {
    const IndexRange own = mp_rank.tensor.of(section);
    runs_.push_back({period_ + own.begin * stride, period_ + own.end * stride});
    period_ += section * stride;
    *cut += own.size();
  }
  held_ = *cut * stride;
}

int64_t ParameterShard::alignment() const {
  int64_t common = std::gcd(std::gcd(start_, period_), shape_.size() > 2 ? elements() / shape_[0] : 0);
  for (const IndexRange& run : runs_) common = std::gcd(common, std::gcd(run.begin, run.size()));
  return common;
}

int64_t ParameterShard::elements_before(int64_t position) const {
  if (elements() == 0) return 0;
  const int64_t within = std::clamp<int64_t>(position - start_, 0, repeats_ * period_);
  int64_t count = within / period_ * held_;
  for (const IndexRange& run : runs_)
    count += std::clamp<int64_t>(within % period_ - run.begin, 0, run.size());
  return count;
}

// Where element `offset` lies in the whole parameter, up to the end of its run.
IndexRange ParameterShard::run_from(int64_t offset) const {
  const int64_t stretch = start_ + offset / held_ * period_;
  int64_t rest = offset % held_;
  auto run = runs_.begin();
  for (; rest >= run->size(); ++run) rest -= run->size();
  return {stretch + run->begin + rest, stretch + run->end};
}

}  // namespace baton
