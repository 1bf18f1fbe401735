#include "engine/optim/orthogonalizer.h"

#include <ATen/ops/empty.h>

#include "engine/optim/newton_schulz.h"

namespace baton {

using at::Tensor;

namespace {

// An empty piece is no message at all.
Tensor as_message(const Tensor& piece) { return piece.numel() > 0 ? piece.view(-1) : Tensor(); }

// One tensor rank's rows or columns of a matrix.
Tensor block_of(const Tensor& matrix, const ParameterSpec& parameter, GroupRank tensor_rank) {
  const int dimension = parameter.split->dimension - (parameter.per_expert ? 1 : 0);
  const IndexRange range = tensor_rank.of(matrix.size(dimension));
  return matrix.narrow(dimension, range.begin, range.size());
}

}  // namespace

// An all-to-all along one axis, in which each rank collects at most one tensor; and the same in reverse.
struct Orthogonalizer::AllToAll {
  explicit AllToAll(ProcessGroup ranks)
      : group(std::move(ranks)), pieces(group.size()), places(group.size()), divided(group.size()) {}

  void gather() const {
    Tensors sent = pieces;
    for (int rank = 0; rank < group.size(); ++rank) {
      if (!divided[rank]) sent[rank] = Tensor();
    }
    group.all_to_all("Muon's directions", sent, divided[group.rank()] ? places : Tensors(group.size()));
  }

  void scatter() const { group.all_to_all("Muon's updates", places, pieces); }

  ProcessGroup group;
  Tensor collected;

  // These are by rank.
  Tensors pieces;             // What this rank has of the tensor which that one collects.
  Tensors places;             // Where that rank's piece of `collected` goes.
  std::vector<bool> divided;  // If not, that rank has all of its tensor already, and only sends the result.
};

Orthogonalizer::Orthogonalizer(const Weights& weights, const DeviceMesh& mesh, const Hardware& hardware)
    : weights_(weights), mesh_(mesh), hardware_(hardware) {
  const int replicas = mesh.data.size(), tensor_size = mesh.tensor.size();
  const int expert_size = mesh.mp_rank.experts.count;
  std::vector<MuonMatrix> matrices;
  std::vector<Task> tasks;
  for (size_t b = 0; b < weights.flat().size(); ++b) {
    const FlatParameter& flat = weights.flat()[b];
    for (int p = 0; p < std::ssize(flat.groups); ++p) {
      if (!flat.groups[p].takes_muon()) continue;
      const auto in_bucket = [&](int64_t position) {
        return flat.bucket.offsets[p] + flat.bucket.parameter_shards[p].elements_before(position);
      };
      for (const MuonMatrix& matrix : muon_matrices(flat.bucket.parameters[p], expert_size)) {
        if (matrix.elements() == 0) continue;
        matrices.push_back(matrix);
        tasks.push_back(
            {b, p, matrix, {in_bucket(matrix.offset), in_bucket(matrix.offset + matrix.elements())}});
      }
    }
  }
  const std::vector<MuonTurn> turns = deal_matrices(matrices, replicas, tensor_size, expert_size);
  for (size_t i = 0; i < tasks.size(); ++i) {
    const auto [round, replica, tensor_rank] = turns[i];
    if (round >= std::ssize(rounds_)) rounds_.resize(round + 1, Round(replicas * tensor_size));
    rounds_[round][replica * tensor_size + tensor_rank] = tasks[i];
  }
}

void Orthogonalizer::operator()(const Tensors& directions) const {
  for (const Round& round : rounds_) {
    std::vector<AllToAll> exchanges;
    Tensors parts;
    for (int tensor_rank = 0; tensor_rank < mesh_.tensor.size(); ++tensor_rank) {
      exchanges.push_back(among_replicas(round, tensor_rank, directions));
      exchanges.back().gather();
      parts.push_back(exchanges.back().collected);
    }

    among_tensor_ranks(round, parts);

    for (int tensor_rank = 0; tensor_rank < mesh_.tensor.size(); ++tensor_rank) {
      exchanges[tensor_rank].scatter();
      for (int replica = 0; replica < mesh_.data.size(); ++replica) {
        const Tensor& piece = exchanges[tensor_rank].pieces[replica];
        if (!piece.defined()) continue;
        const Tensor own = own_piece(*task_of(round, replica, tensor_rank), directions);
        if (own.device() != piece.device()) own.copy_(piece);
      }
    }
    mesh_.activity().beat();
  }
}

const std::optional<Orthogonalizer::Task>& Orthogonalizer::task_of(const Round& round, int replica,
                                                                   int tensor_rank) const {
  return round[replica * mesh_.tensor.size() + tensor_rank];
}

// The elements of the task's range that a replica updates. There are none if it has other experts.
IndexRange Orthogonalizer::owned_by(const Task& task, int replica) const {
  const FlatParameter& flat = weights_.flat()[task.bucket];
  const DataParallelGroup& holders = flat.data_parallel;
  if (replica % holders.stride != holders.first) return {};
  return flat.sharded ? overlap(task.range, flat.bucket.shard(holders.place(replica / holders.stride)))
                      : task.range;
}

Tensor Orthogonalizer::own_piece(const Task& task, const Tensors& directions) const {
  const IndexRange own = owned_by(task, mesh_.replica());
  if (own.size() <= 0) return {};
  return directions[task.bucket].narrow(0, own.begin - weights_.flat()[task.bucket].owned.begin, own.size());
}

// Each replica collects this rank's tensor-parallel part of the matrix that its `tensor_rank` has in this
// round.
Orthogonalizer::AllToAll Orthogonalizer::among_replicas(const Round& round, int tensor_rank,
                                                        const Tensors& directions) const {
  AllToAll exchange(mesh_.data_parallel());
  for (int replica = 0; replica < mesh_.data.size(); ++replica) {
    const std::optional<Task>& task = task_of(round, replica, tensor_rank);
    if (!task) continue;
    exchange.divided[replica] = weights_.flat()[task->bucket].sharded;
    if (const Tensor own = own_piece(*task, directions); own.defined())
      exchange.pieces[replica] = own.to(hardware_.device);
  }

  const std::optional<Task>& task = task_of(round, mesh_.replica(), tensor_rank);
  if (!task || task->range.size() == 0) return exchange;
  const bool divided = exchange.divided[mesh_.replica()];
  exchange.collected = divided
                           ? at::empty({task->range.size()}, at::device(hardware_.device).dtype(at::kFloat))
                           : exchange.pieces[mesh_.replica()];
  for (int replica = 0; replica < mesh_.data.size(); ++replica) {
    const IndexRange owned = owned_by(*task, replica);
    if (owned.size() <= 0) continue;
    exchange.places[replica] =
        divided ? exchange.collected.narrow(0, owned.begin - task->range.begin, owned.size())
                : exchange.collected;
  }
  return exchange;
}

// Orthogonalizes the replica's matrices of this round. `parts` has this rank's part of each, by tensor rank.
void Orthogonalizer::among_tensor_ranks(const Round& round, const Tensors& parts) const {
  const auto spec_of = [&](const Task& task) -> const ParameterSpec& {
    return weights_.flat()[task.bucket].bucket.parameters[task.parameter];
  };
  const int ranks = mesh_.tensor.size(), own = mesh_.tensor.rank();
  AllToAll exchange(mesh_.peers().tensor);
  exchange.pieces = parts;
  for (int rank = 0; rank < ranks; ++rank) {
    if (const std::optional<Task>& task = task_of(round, mesh_.replica(), rank))
      exchange.divided[rank] = ranks > 1 && spec_of(*task).split;
  }

  const std::optional<Task>& task = task_of(round, mesh_.replica(), own);
  std::vector<std::pair<Tensor, Tensor>> staged;  // A block of columns, and a contiguous buffer for it.
  if (task && exchange.divided[own]) {
    exchange.collected =
        at::empty({task->matrix.rows, task->matrix.columns}, at::device(hardware_.device).dtype(at::kFloat));
    for (int rank = 0; rank < ranks; ++rank) {
      Tensor block = block_of(exchange.collected, spec_of(*task), {rank, ranks});
      if (!block.is_contiguous()) block = staged.emplace_back(block, block.new_empty(block.sizes())).second;
      exchange.places[rank] = as_message(block);
    }
  } else if (task) {
    exchange.collected = parts[own].view({task->matrix.rows, task->matrix.columns});
    exchange.places.assign(ranks, parts[own]);
  }

  exchange.gather();
  if (task) {
    for (const auto& [block, buffer] : staged) block.copy_(buffer);
    const FlatParameter& flat = weights_.flat()[task->bucket];
    orthogonalize(exchange.collected, flat.groups[task->parameter].optimizer, *hardware_.kernels,
                  flat.values.scalar_type());
    for (const auto& [block, buffer] : staged) buffer.copy_(block);
  }
  exchange.scatter();
}

}  // namespace baton
