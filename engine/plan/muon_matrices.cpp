#include "engine/plan/muon_matrices.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace baton {

double MuonMatrix::operations() const {
  const auto n = static_cast<double>(std::min(rows, columns));
  const auto m = static_cast<double>(std::max(rows, columns));
  return n * n * (m + n + 2 * m);
}

// The iterate, the next one, and the polynomial of the Gram matrix that leads from one to the other.
int64_t MuonMatrix::iteration_bytes(Precision precision) const {
  const int64_t n = std::min(rows, columns);
  return element_bytes(precision) * (2 * elements() + n * n);
}

std::vector<MuonMatrix> muon_matrices(const ParameterSpec& parameter, int expert_size) {
  const int row_dimension = parameter.per_expert ? 1 : 0;
  const int64_t experts = parameter.per_expert ? parameter.shape.front() : 1;
  const int64_t columns = parameter.shape.back();
  std::vector<int64_t> sections{parameter.shape[row_dimension]};
  if (parameter.split && parameter.split->dimension == row_dimension && !parameter.split->sections.empty())
    sections = parameter.split->sections;

  std::vector<MuonMatrix> matrices;
  int64_t offset = 0;
  for (int64_t expert = 0; expert < experts; ++expert) {
    std::optional<int> holder;
    if (parameter.per_expert) holder = static_cast<int>(expert * expert_size / experts);
    for (const int64_t rows : sections)
      offset += matrices.emplace_back(MuonMatrix{offset, rows, columns, holder}).elements();
  }
  return matrices;
}

std::vector<MuonTurn> deal_matrices(std::span<const MuonMatrix> matrices, int replicas, int tensor_size,
                                    int expert_size) {
  std::vector<size_t> order(matrices.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return matrices[i].operations(); });

  std::vector<MuonTurn> turns(matrices.size());
  std::vector<int> dealt(replicas * tensor_size);
  for (const size_t i : order) {
    const std::optional<int> holder = matrices[i].expert_rank;
    int idlest = holder.value_or(0) * tensor_size;
    for (int replica = holder.value_or(0); replica < replicas; replica += holder ? expert_size : 1) {
      for (int rank = replica * tensor_size; rank < (replica + 1) * tensor_size; ++rank) {
        if (dealt[rank] < dealt[idlest]) idlest = rank;
      }
    }
    turns[i] = {dealt[idlest]++, idlest / tensor_size, idlest % tensor_size};
  }
  return turns;
}

}  // namespace baton
