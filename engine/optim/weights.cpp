#include "engine/optim/weights.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <numeric>

#include "layers/kernels/kernels.h"

namespace baton {
namespace {

// Between two beats of the watchdog.
constexpr int64_t kFillStep = int64_t{1} << 22;

int stage_of(const Plan& plan, int layer) {
  const auto chunk = std::ranges::upper_bound(plan.chunks, layer, {}, &LayerRange::end);
  return plan.schedule.rank_of_chunk[chunk - plan.chunks.begin()];
}

at::Tensor view_of(const Bucket& bucket, int parameter, const at::Tensor& flat) {
  return slice(flat, bucket.extent_of(parameter)).view(bucket.parameters[parameter].shape);
}

}  // namespace

Weights::Weights(std::span<const LayerSpec> specs, const Plan& plan, const Grid& grid, Precision precision)
    : grid_(grid), sharded_(plan.shards_optimizer) {
  for (Bucket& whole : make_buckets(specs)) {
    parameter_count_ += static_cast<int>(whole.parameters.size());
    std::vector<int> stages(whole.layers.size());
    std::ranges::transform(whole.layers, stages.begin(), [&](int layer) { return stage_of(plan, layer); });
    if (std::ranges::count(stages, grid.stage()) == 0) continue;

    Held& held = held_.emplace_back(Held{.bucket = std::move(whole), .stages = std::move(stages)});
    const Bucket& bucket = held.bucket;
    held.owned = sharded_ ? bucket.shard({grid.replica(), plan.replicas}) : Extent{0, bucket.size()};
    held.values = at::empty({bucket.size()}, compute_dtype(precision));
    held.master = precision == Precision::Fp32
                      ? slice(held.values, held.owned)
                      : at::empty({held.owned.size()}, held.values.options().dtype(at::kFloat));
    for (const int layer : bucket.layers) {
      for (int index = 0; index < std::ssize(bucket.parameters); ++index) {
        parameters_[{layer, bucket.parameters[index].name}].value = view_of(bucket, index, held.values);
      }
    }
  }
}

std::vector<const Parameter*> Weights::parameters_of(int layer, const LayerSpec& spec) const {
  std::vector<const Parameter*> result;
  result.reserve(spec.parameters.size());
  for (const ParameterSpec& parameter : spec.parameters)
    result.push_back(&parameters_.at({layer, parameter.name}));
  return result;
}

void Weights::attach_gradients(int layer, const Bucket& bucket, const at::Tensor& accumulator) {
  for (int index = 0; index < std::ssize(bucket.parameters); ++index) {
    parameters_.at({layer, bucket.parameters[index].name}).gradient =
        accumulator.defined() ? view_of(bucket, index, accumulator) : at::Tensor();
  }
}

void Weights::assign(const ValueSource& source) {
  for (const Held& held : held_) {
    fill(held, held.master, source);
    if (!held.master.is_alias_of(held.values)) slice(held.values, held.owned).copy_(held.master);
  }
}

void Weights::fill(const Held& held, const at::Tensor& owned, const ValueSource& source) const {
  const std::span values(owned.mutable_data_ptr<float>(), owned.numel());
  for (const Bucket::Piece& piece : held.bucket.pieces(held.owned)) {
    for (int64_t done = 0; done < piece.size; done += kFillStep) {
      source(held.bucket.parameters[piece.parameter], piece.offset + done,
             values.subspan(piece.at + done, std::min(kFillStep, piece.size - done)));
      grid_.activity().beat();
    }
  }
}

void Weights::share() const {
  if (!sharded_) return;
  std::vector<std::unique_ptr<Transfer>> transfers;
  transfers.reserve(held_.size());
  for (const Held& held : held_)
    transfers.push_back(gather_shards(grid_, "weights", held.bucket, held.values));
  for (const auto& transfer : transfers) transfer->wait();
}

std::vector<std::vector<double>> Weights::sums_of_squares(const Tensors& owned,
                                                          const Kernels& kernels) const {
  std::vector<double> blocks;  // Of every parameter held, end to end.
  std::vector<std::vector<int64_t>> starts(
      held_.size());  // Where each parameter's begin, and the last's end.
  for (size_t b = 0; b < held_.size(); ++b) {
    const Bucket& bucket = held_[b].bucket;
    starts[b].push_back(std::ssize(blocks));
    for (const auto& parameter : bucket.parameters)
      starts[b].push_back(starts[b].back() + norm_blocks(parameter.elements()));
    blocks.resize(starts[b].back());
    for (const Bucket::Piece& piece : bucket.pieces(held_[b].owned)) {
      const at::Tensor sums =
          kernels.block_sums_of_squares(owned[b].narrow(0, piece.at, piece.size), kNormBlock).cpu();
      std::copy_n(sums.const_data_ptr<double>(), sums.numel(),
                  blocks.begin() + starts[b][piece.parameter] + piece.offset / kNormBlock);
    }
  }
  if (sharded_) grid_.replicas.merge(blocks);

  std::vector<std::vector<double>> sums(held_.size());
  for (size_t b = 0; b < held_.size(); ++b) {
    for (size_t p = 0; p + 1 < starts[b].size(); ++p) {
      sums[b].push_back(
          std::accumulate(blocks.begin() + starts[b][p], blocks.begin() + starts[b][p + 1], 0.0));
    }
  }
  return sums;
}

std::unique_ptr<Transfer> gather_shards(const Grid& grid, const std::string& what, const Bucket& bucket,
                                        const at::Tensor& whole) {
  const int replicas = grid.replicas.size();
  const at::Tensor own = slice(whole, bucket.shard({grid.replica(), replicas)});
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (int peer = 0; peer < replicas; ++peer) {
    if (peer == grid.replica()) continue;
    sends.push_back({peer, own});
    receives.push_back({peer, slice(whole, bucket.shard({peer, replicas}))});
  }
  return grid.to_replicas->start(fmt::format("the {} of {}", what, bucket.name), std::move(sends),
                                 std::move(receives));
}

}  // namespace baton
