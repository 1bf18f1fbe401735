#pragma once

// The matrices that Muon orthogonalizes, what each costs, and which rank does it.

#include <baton/config.h>
#include <baton/spec.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace baton {

// A run of a whole parameter's rows: one section, such as the keys of a fused QKV projection, of one expert.
struct MuonMatrix {
  int64_t offset = 0;  // From the start of the whole parameter.
  int64_t rows = 0;
  int64_t columns = 0;
  std::optional<int> expert_rank;  // For an expert's matrix, the expert-parallel rank that holds it.

  int64_t elements() const { return rows * columns; }

  // Of one Newton-Schulz iteration: two symmetric products, which count half, and a general one.
  double operations() const;

  // What its rank holds at most, beside the matrix itself, while it iterates.
  int64_t iteration_bytes(Precision precision) const;
};

std::vector<MuonMatrix> muon_matrices(const ParameterSpec& parameter, int expert_size);

// In each round, every rank of a stage orthogonalizes at most one matrix.
struct MuonTurn {
  int round = 0;
  int replica = 0;
  int tensor_rank = 0;
};

// Deals a stage's matrices to its ranks. The costliest go first, so the matrices of a round take about as
// long as each other. An expert's matrix stays among the replicas that hold the expert.
std::vector<MuonTurn> deal_matrices(std::span<const MuonMatrix> matrices, int replicas, int tensor_size,
                                    int expert_size);

}  // namespace baton
