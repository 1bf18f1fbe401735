#include "engine/plan/rounds.h"

#include "engine/plan/sum_tree.h"

namespace baton {

Rounds::Rounds(int64_t micro_batches, int64_t groups, int64_t replicas, Dealing dealing,
               int64_t sequence_size)
    : micro_batches_(micro_batches),
      groups_(groups),
      replicas_(replicas),
      dealing_(groups > replicas ? dealing : Dealing::InTurn),  // In one round, the two are the same.
      sequence_size_(sequence_size) {
  for (int64_t round = 0; round * replicas < terms(); ++round) {
    int64_t longest = 0;
    for (int64_t replica = 0; replica < replicas; ++replica)
      longest = std::max(longest, group_size(round, replica));
    first_slot_.push_back(first_slot_.back() + longest);
  }
  count_partial_sums();
}

void Rounds::count_partial_sums() {
  const SumTree tree(terms());
  for (int64_t reduction = 1; reduction < reductions(); ++reduction)
    running_totals_ = std::max(running_totals_, tree.count_subtrees({0, first_term(reduction, 0)}));
  if (dealing_ == Dealing::InTurn) return;
  for (int64_t replica = 0; replica < replicas_; ++replica) {
    const IndexRange run{first_term(0, replica), first_term(0, replica + 1)};
    for (int64_t next = run.begin; next < run.end; ++next)
      accumulators_ = std::max(accumulators_, tree.count_subtrees({run.begin, next}) + 1);
  }
}

// Runs come from halving the replicas and the terms together, so that they follow the tree where they can.
int64_t Rounds::first_term(int64_t reduction, int64_t replica) const {
  if (dealing_ == Dealing::InTurn) return std::min(reduction * replicas_ + replica, terms());
  if (replica == replicas_) return terms();
  IndexRange run{0, terms()};
  for (IndexRange replicas{0, replicas_}; replicas.begin < replica;) {
    const int64_t half = (replicas.size() + 1) / 2;
    const int64_t cut = run.begin + (run.size() * half + replicas.size() - 1) / replicas.size();
    if (replica < replicas.begin + half) {
      replicas.end = replicas.begin + half;
      run.end = cut;
    } else {
      replicas.begin += half;
      run.begin = cut;
    }
  }
  return run.begin;
}

std::optional<int64_t> Rounds::term(int64_t round, int64_t replica) const {
  const int64_t reduction = dealing_ == Dealing::InRuns ? 0 : round;
  const int64_t term = first_term(reduction, replica) + round - reduction;
  return term < first_term(reduction, replica + 1) ? std::optional(term) : std::nullopt;
}

int64_t Rounds::group_size(int64_t round, int64_t replica) const {
  const std::optional<int64_t> own = term(round, replica);
  return own ? group_start(*own / sequence_size_ + 1) - group_start(*own / sequence_size_) : 0;
}

std::optional<int64_t> Rounds::micro_batch(int64_t slot, int64_t replica) const {
  const int64_t round = round_of(slot);
  const int64_t index = slot - first_slot_[round];
  if (index >= group_size(round, replica)) return std::nullopt;
  return group_start(*term(round, replica) / sequence_size_) + index;
}

}  // namespace baton
