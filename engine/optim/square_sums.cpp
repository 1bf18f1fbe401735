#include "engine/optim/square_sums.h"

#include <algorithm>
#include <numeric>

#include "layers/kernels/kernels.h"

namespace baton {

SquareSums::SquareSums(const Weights& weights, const DeviceMesh& mesh, const Tensors& owned,
                       const Kernels& kernels, Readback& readback)
    : weights_(weights),
      mesh_(mesh),
      divided_(std::ranges::any_of(weights.flat(), [](const BucketPlacement& flat) {
        return flat.sharded || flat.data_parallel.stride > 1;
      })) {
  int64_t count = 0;
  for (const FlatParameter& flat : weights.flat()) {
    std::vector<int64_t>& starts = starts_.emplace_back(1, count);
    for (const ParameterShard& parameter_shard : flat.bucket.parameter_shards)
      starts.push_back(count += flat.data_parallel.stride * norm_blocks(parameter_shard.elements()));
  }
  blocks_.resize(count);

  for (size_t b = 0; b < owned.size(); ++b) {
    if (!owned[b].defined()) continue;
    const FlatParameter& flat = weights.flat()[b];
    const IndexRange range = divided_ ? flat.shard : flat.owned;
    for (const Bucket::Piece& piece : flat.bucket.pieces(range)) {
      const int64_t per_peer = norm_blocks(flat.bucket.parameter_shards[piece.parameter].elements());
      const int64_t first =
          starts_[b][piece.parameter] + flat.data_parallel.first * per_peer + piece.offset / kNormBlock;
      const at::Tensor values = owned[b].narrow(0, range.begin - flat.owned.begin + piece.at, piece.size);
      readback.add(kernels.block_sums_of_squares(values, kNormBlock),
                   std::span(blocks_).subspan(first, norm_blocks(piece.size)));
    }
  }
}

std::vector<std::vector<double>> SquareSums::totals() {
  if (divided_) mesh_.data.all_reduce(blocks_);
  std::vector<std::vector<double>> sums(starts_.size());
  for (size_t b = 0; b < starts_.size(); ++b) {
    for (size_t p = 0; p + 1 < starts_[b].size(); ++p)
      sums[b].push_back(
          std::accumulate(blocks_.begin() + starts_[b][p], blocks_.begin() + starts_[b][p + 1], 0.0));
  }
  if (mesh_.tensor.size() > 1) add_tensor_ranks(sums);
  return sums;
}

void SquareSums::add_tensor_ranks(std::vector<std::vector<double>>& sums) const {
  std::vector<double*> split;
  for (size_t b = 0; b < sums.size(); ++b) {
    for (size_t p = 0; p < sums[b].size(); ++p) {
      if (weights_.flat()[b].bucket.parameters[p].split) split.push_back(&sums[b][p]);
    }
  }
  const int ranks = mesh_.tensor.size();
  std::vector<double> table(split.size() * ranks);
  for (size_t i = 0; i < split.size(); ++i) table[i * ranks + mesh_.tensor.rank()] = *split[i];
  mesh_.tensor.all_reduce(table);
  for (size_t i = 0; i < split.size(); ++i) {
    const std::span parts = std::span(table).subspan(i * ranks, ranks);
    *split[i] = std::accumulate(parts.begin(), parts.end(), 0.0);
  }
}

}  // namespace baton
