#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

namespace baton {

// How the gradient groups are dealt to the replicas.
enum class Dealing {
  // Each replica has consecutive groups, and adds them itself. The replicas reduce their gradients once, at
  // the end of the step.
  InRuns,
  // Each round has consecutive groups, and ends with a reduction. That sends more, but a replica keeps only
  // its shard of the partial sums, and consecutive groups run side by side.
  InTurn,
};

// How a step's micro-batches are divided among the data-parallel replicas.
//
// The micro-batches are cut into gradient groups of consecutive ones. In each round, a replica accumulates
// the gradients of one group, starting from zero. That gives one term of the step's sum, whose order is a
// `SumTree`. Neither the groups nor the tree depend on the number of replicas, and so the bits do not.
//
// All replicas run the same schedule, whose micro-batch numbers are called slots. A round has as many slots
// as its longest group has micro-batches, and a replica with a shorter group, or with none, leaves slots
// empty. For 7 micro-batches in the groups {0, 1}, {2, 3} and {4, 5, 6}, on 2 replicas:
//
//                in runs               in turn
//   round        0  0  0 | 1  1        0  0 | 1  1  1
//   slot         0  1  2 | 3  4        0  1 | 2  3  4
//   replica 0    0  1  . | 2  3        0  1 | 4  5  6
//   replica 1    4  5  6 | .  .        2  3 | .  .  .
//
// Under sequence parallelism, `sequence_size` consecutive replicas run each group, and each gives a term of
// its own. The groups must then be dealt in turn.
class Rounds {
 public:
  Rounds() = default;
  Rounds(int64_t micro_batches, int64_t groups, int64_t replicas, Dealing dealing = Dealing::InTurn,
         int64_t sequence_size = 1);

  int64_t count() const { return std::ssize(first_slot_) - 1; }
  int64_t micro_batches() const { return micro_batches_; }
  int64_t terms() const { return groups_ * sequence_size_; }
  int64_t slots() const { return first_slot_.back(); }
  int64_t round_of(int64_t slot) const {
    return std::ranges::upper_bound(first_slot_, slot) - first_slot_.begin() - 1;
  }
  bool ends_round(int64_t slot) const { return slot + 1 == first_slot_[round_of(slot) + 1]; }

  // How often a step reduces its gradients, and after which slots.
  int64_t reductions() const { return dealing_ == Dealing::InRuns ? 1 : count(); }
  int64_t reduction_of(int64_t slot) const { return dealing_ == Dealing::InRuns ? 0 : round_of(slot); }
  bool ends_reduction(int64_t slot) const {
    return dealing_ == Dealing::InRuns ? slot + 1 == slots() : ends_round(slot);
  }

  // A replica's terms in one reduction go from here to the next replica's first. The last replica's end at
  // the `first_term` of one replica more.
  int64_t first_term(int64_t reduction, int64_t replica) const;

  std::optional<int64_t> term(int64_t round, int64_t replica) const;
  int64_t group_size(int64_t round, int64_t replica) const;

  // Which of the step's micro-batches `replica` runs in `slot`.
  std::optional<int64_t> micro_batch(int64_t slot, int64_t replica) const;

  // The most partial sums that a replica holds at once: those of whole gradients, with the one that it is
  // accumulating, and those of its shard, between reductions.
  int accumulators() const { return accumulators_; }
  int running_totals() const { return running_totals_; }

 private:
  int64_t group_start(int64_t group) const { return group * micro_batches_ / groups_; }
  void count_partial_sums();

  int64_t micro_batches_ = 0;
  int64_t groups_ = 0;
  int64_t replicas_ = 1;
  Dealing dealing_ = Dealing::InTurn;
  int64_t sequence_size_ = 1;
  std::vector<int64_t> first_slot_{0};
  int accumulators_ = 1;
  int running_totals_ = 1;
};

}  // namespace baton
