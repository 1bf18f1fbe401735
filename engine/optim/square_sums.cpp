#include "engine/optim/square_sums.h"

#include <algorithm>
#include <numeric>

#include "layers/kernels/kernels.h"

namespace baton {

SquareSums::SquareSums(const Weights& weights, const Grid& grid, const Tensors& owned, const Kernels& kernels,
                       Readback& readback)
    : weights_(weights), grid_(grid), divided_(std::ranges::any_of(weights.held(), [](const Holding& held) {
        return held.sharded || held.copies.stride > 1;
      })) {
  int64_t count = 0;
  for (const Weights::Held& held : weights.held()) {
    std::vector<int64_t>& starts = starts_.emplace_back(1, count);
    for (const Portion& portion : held.bucket.portions)
      starts.push_back(count += held.copies.stride * norm_blocks(portion.elements()));
  }
  blocks_.resize(count);

  for (size_t b = 0; b < owned.size(); ++b) {
    if (!owned[b].defined()) continue;
    const Weights::Held& held = weights.held()[b];
    const Extent extent = divided_ ? held.shard : held.owned;
    for (const Bucket::Piece& piece : held.bucket.pieces(extent)) {
      const int64_t per_peer = norm_blocks(held.bucket.portions[piece.parameter].elements());
      const int64_t first =
          starts_[b][piece.parameter] + held.copies.first * per_peer + piece.offset / kNormBlock;
      const at::Tensor values = owned[b].narrow(0, extent.begin - held.owned.begin + piece.at, piece.size);
      readback.add(kernels.block_sums_of_squares(values, kNormBlock),
                   std::span(blocks_).subspan(first, norm_blocks(piece.size)));
    }
  }
}

std::vector<std::vector<double>> SquareSums::totals() {
  if (divided_) grid_.replicas.merge(blocks_);
  std::vector<std::vector<double>> sums(starts_.size());
  for (size_t b = 0; b < starts_.size(); ++b) {
    for (size_t p = 0; p + 1 < starts_[b].size(); ++p)
      sums[b].push_back(
          std::accumulate(blocks_.begin() + starts_[b][p], blocks_.begin() + starts_[b][p + 1], 0.0));
  }
  if (grid_.tensor.size() > 1) add_tensor_ranks(sums);
  return sums;
}

void SquareSums::add_tensor_ranks(std::vector<std::vector<double>>& sums) const {
  std::vector<double*> split;
  for (size_t b = 0; b < sums.size(); ++b) {
    for (size_t p = 0; p < sums[b].size(); ++p) {
      if (weights_.held()[b].bucket.parameters[p].split) split.push_back(&sums[b][p]);
    }
  }
  const int ranks = grid_.tensor.size();
  std::vector<double> table(split.size() * ranks);
  for (size_t i = 0; i < split.size(); ++i) table[i * ranks + grid_.tensor.rank()] = *split[i];
  grid_.tensor.merge(table);
  for (size_t i = 0; i < split.size(); ++i) {
    const std::span parts = std::span(table).subspan(i * ranks, ranks);
    *split[i] = std::accumulate(parts.begin(), parts.end(), 0.0);
  }
}

}  // namespace baton
