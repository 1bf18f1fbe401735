#include "engine/loader.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <ranges>
#include <utility>

namespace baton {
namespace {

template <typename T>
std::span<T> row_of(const at::Tensor& rows, int64_t row) {
  if (!rows.defined()) return {};
  return {rows.mutable_data_ptr<T>() + row * rows.size(1), static_cast<size_t>(rows.size(1))};
}

}  // namespace

void add_micro_batch(Batch& batch, const Dataset& dataset, const Config& config, int64_t first,
                     int64_t count) {
  const auto rows = [&](at::ScalarType type) {
    return at::empty({config.batch.micro, config.model.seq_length}, type);
  };
  MicroBatch micro{.inputs = rows(at::kLong), .targets = rows(at::kLong), .first_sample = first};
  if (config.data.isolate_documents) micro.document_starts = rows(at::kInt);

  for (int64_t row = 0; row < config.batch.micro; ++row) {
    const std::span targets = row_of<int64_t>(micro.targets.tensor(), row);
    dataset.read(
        first + std::max<int64_t>(0, std::min(row, count - 1)),
        {row_of<int64_t>(micro.inputs.tensor(), row), targets, row_of<int32_t>(micro.document_starts, row)});
    if (row >= count) std::ranges::fill(targets, kIgnoredTarget);
    batch.counted_tokens += std::ssize(targets) - std::ranges::count(targets, kIgnoredTarget);
  }
  batch.slots.emplace_back(std::move(micro));
}

Loader::Loader(std::shared_ptr<const Dataset> dataset, const Config& config, const Rounds& rounds,
               int replica, int64_t samples_consumed)
    : dataset_(std::move(dataset)),
      config_(config),
      rounds_(rounds),
      replica_(replica),
      position_(samples_consumed) {
  read_ahead();
}

Batch Loader::next() {
  Batch batch = ahead_.get();
  read_ahead();
  return batch;
}

void Loader::read_ahead() {
  ahead_ = std::async(std::launch::async, &Loader::read, this, position_);
  position_ += config_.batch.global;
}

bool Loader::peers_have_work(int64_t slot) const {
  const int64_t first = replica_ - replica_ % config_.expert_parallel_size;
  return std::ranges::any_of(std::views::iota(first, first + config_.expert_parallel_size),
                             [&](int64_t peer) { return rounds_.micro_batch(slot, peer).has_value(); });
}

Batch Loader::read(int64_t first_sample) const {
  Batch batch;
  for (int64_t slot = 0; slot < rounds_.slots(); ++slot) {
    if (const auto index = rounds_.micro_batch(slot, replica_)) {
      add_micro_batch(batch, *dataset_, config_, first_sample + *index * config_.batch.micro,
                      config_.batch.micro);
    } else if (peers_have_work(slot)) {
      add_micro_batch(batch, *dataset_, config_, first_sample, 0);
    } else {
      batch.slots.emplace_back();
    }
  }
  return batch;
}

}  // namespace baton
