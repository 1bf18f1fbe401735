#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

namespace baton {

// How a step's micro-batches are divided among the R data-parallel replicas.
//
// The micro-batches are cut into gradient groups of consecutive ones. Replica g mod R accumulates the
// gradients of group g, starting from zero, in round g / R, and the replicas reduce their gradients after
// each round. The groups do not depend on R, so the sums have the same order on any number of replicas.
//
// All replicas run the same schedule, whose micro-batch numbers are called slots. A round has as many slots
// as its longest group has micro-batches, and a replica with a shorter group, or with none, leaves slots
// empty. For 7 micro-batches in the groups {0, 1}, {2, 3} and {4, 5, 6}, on 2 replicas:
//
//   round       0  0 | 1  1  1
//   slot        0  1 | 2  3  4
//   replica 0   0  1 | 4  5  6
//   replica 1   2  3 | .  .  .
class Rounds {
 public:
  Rounds() = default;
  Rounds(int64_t micro_batches, int64_t groups, int64_t replicas)
      : micro_batches_(micro_batches), groups_(groups), replicas_(replicas) {
    for (int64_t round = 0; round * replicas < groups; ++round) {
      int64_t longest = 0;
      for (int64_t replica = 0; replica < replicas; ++replica) {
        longest = std::max(longest, group_size(round, replica));
      }
      first_slot_.push_back(first_slot_.back() + longest);
    }
  }

  int64_t count() const { return std::ssize(first_slot_) - 1; }
  int64_t micro_batches() const { return micro_batches_; }
  int64_t slots() const { return first_slot_.back(); }
  int64_t round_of(int64_t slot) const {
    return std::ranges::upper_bound(first_slot_, slot) - first_slot_.begin() - 1;
  }
  bool ends_round(int64_t slot) const { return slot + 1 == first_slot_[round_of(slot) + 1]; }

  // ZeRO 2 needs this, because only then can a layer's gradient be reduced as soon as it is computed.
  bool one_micro_batch_per_group() const { return micro_batches_ <= groups_; }

  int64_t group_size(int64_t round, int64_t replica) const {
    const int64_t group = round * replicas_ + replica;
    return group < groups_ ? group_start(group + 1) - group_start(group) : 0;
  }

  // Which of the step's micro-batches `replica` runs in `slot`.
  std::optional<int64_t> micro_batch(int64_t slot, int64_t replica) const {
    const int64_t round = round_of(slot);
    const int64_t index = slot - first_slot_[round];
    if (index >= group_size(round, replica)) return std::nullopt;
    return group_start(round * replicas_ + replica) + index;
  }

 private:
  int64_t group_start(int64_t group) const { return group * micro_batches_ / groups_; }

  int64_t micro_batches_ = 0;
  int64_t groups_ = 0;
  int64_t replicas_ = 1;
  std::vector<int64_t> first_slot_{0};
};

}  // namespace baton
