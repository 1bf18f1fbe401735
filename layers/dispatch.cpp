// There is an exchange for each slot, a rank's first, second, ... expert. So rows arrive in the matrix that
// they are multiplied in, and need no second sorting.

#include "layers/dispatch.h"

#include <ATen/ops/stack.h>

#include <numeric>
#include <utility>

namespace baton::layers {

using at::Tensor;

Dispatch::Dispatch(const Team& team, const Router::Choices& choices, int64_t capacity, const Tape& tape)
    : team_(team),
      row_multiple_(tape.batch.training ? kExpertRowMultiple : 1),
      order_(choices.experts.t().reshape(-1).argsort(/*stable=*/true, 0, /*descending=*/false)),
      counts_(team.gather("the experts' load", at::stack({choices.load, choices.load.clamp_max(capacity)}))
                  .cpu()) {}

void Dispatch::save(Tape& tape) const {
  tape.save(counts_);
  tape.save(order_);
}

Dispatch::Dispatch(const Team& team, Tape& tape)
    : team_(team), row_multiple_(kExpertRowMultiple), order_(tape.pop_saved()), counts_(tape.pop_saved()) {}

int64_t Dispatch::chosen(int64_t expert) const {
  return counts_.accessor<int64_t, 3>()[team_.share().index][0][expert];
}

int64_t Dispatch::taken(int rank, int64_t expert) const {
  return counts_.accessor<int64_t, 3>()[rank][1][expert];
}

// The numbers of the rows that go to each rank's expert in `slot`.
Tensors Dispatch::outgoing(int64_t slot) const {
  Tensors rows;
  for (int64_t expert = 0, start = 0; expert < counts_.size(2); start += chosen(expert++)) {
    if (expert % own_experts() == slot)
      rows.push_back(order_.narrow(0, start, taken(team_.share().index, expert)));
  }
  return rows;
}

// How many rows this rank's expert in `slot` takes from each rank, and then its padding.
std::vector<int64_t> Dispatch::incoming(int64_t slot) const {
  std::vector<int64_t> sizes(ranks());
  for (int rank = 0; rank < ranks(); ++rank)
    sizes[rank] = taken(rank, team_.share().index * own_experts() + slot);
  const int64_t rest = std::reduce(sizes.begin(), sizes.end()) % row_multiple_;
  sizes.push_back(rest == 0 ? 0 : row_multiple_ - rest);
  return sizes;
}

Tensors Dispatch::spread(std::string_view what, const Tensor& rows) const {
  Tensors matrices;
  for (int64_t slot = 0; slot < own_experts(); ++slot) {
    const std::vector<int64_t> sizes = incoming(slot);
    matrices.push_back(rows.new_empty({std::reduce(sizes.begin(), sizes.end()), rows.size(1)}));
    Tensors from = matrices.back().split_with_sizes(sizes);
    from.back().zero_();
    from.pop_back();

    Tensors to = outgoing(slot);
    for (Tensor& numbers : to) numbers = rows.index_select(0, numbers.remainder(rows.size(0)));
    team_.exchange(what, to, from);
  }
  return matrices;
}

Tensor Dispatch::collect(std::string_view what, Tensors matrices) const {
  const int64_t features = matrices.front().size(1);
  Tensor rows = matrices.front().new_zeros({order_.numel(), features});
  for (int64_t slot = 0; slot < own_experts(); ++slot) {
    Tensors to = std::exchange(matrices[slot], {}).split_with_sizes(incoming(slot));
    to.pop_back();

    const Tensors numbers = outgoing(slot);
    Tensors from = to;
    for (int rank = 0; rank < ranks(); ++rank) {
      if (rank != team_.share().index) from[rank] = rows.new_empty({numbers[rank].numel(), features});
    }
    team_.exchange(what, to, from);
    for (int rank = 0; rank < ranks(); ++rank) rows.index_copy_(0, numbers[rank], from[rank]);
  }
  return rows;
}

}  // namespace baton::layers
