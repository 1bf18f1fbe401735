#pragma once

// Muon needs whole matrices, which ZeRO and tensor parallelism have cut up. So each matrix is dealt to one
// rank of its stage, and the ranks work in rounds of one matrix each:
//
//   1. Along the data axis, each tensor-parallel part of a matrix is gathered on the replica of its rank.
//   2. Along the tensor axis, that rank gathers the parts.
//   3. It orthogonalizes the matrix.
//   4. The result goes back the same way. Without ZeRO, every replica gets all of its part.
//
// Nothing is added on the way, so the bits do not depend on which rank does the work.

#include <optional>
#include <vector>

#include "engine/optim/weights.h"
#include "engine/plan/muon_matrices.h"

namespace baton {

class Orthogonalizer {
 public:
  Orthogonalizer(const Weights& weights, const DeviceMesh& mesh, const Hardware& hardware);

  // Rewrites the directions of Muon's parameters in place. There is a tensor for the owned range of each
  // trained bucket, on the device or in the host's memory. All ranks of a stage call it together.
  void operator()(const Tensors& directions) const;

 private:
  struct Task {
    size_t bucket = 0;
    int parameter = 0;
    MuonMatrix matrix;
    IndexRange range;  // This rank's tensor-parallel part, in the bucket. It is empty for another's expert.
  };
  using Round = std::vector<std::optional<Task>>;  // By replica, and then by tensor rank.
  struct AllToAll;

  const std::optional<Task>& task_of(const Round& round, int replica, int tensor_rank) const;
  IndexRange owned_by(const Task& task, int replica) const;
  at::Tensor own_piece(const Task& task, const Tensors& directions) const;
  AllToAll among_replicas(const Round& round, int tensor_rank, const Tensors& directions) const;
  void among_tensor_ranks(const Round& round, const Tensors& parts) const;

  const Weights& weights_;
  const DeviceMesh& mesh_;
  const Hardware& hardware_;
  std::vector<Round> rounds_;
};

}  // namespace baton
