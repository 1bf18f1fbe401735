#include "engine/optim/weights.h"

#include <ATen/ops/empty.h>

#include <algorithm>

namespace baton {
namespace {

// Between two beats of the watchdog.
constexpr int64_t kFillStep = int64_t{1} << 22;

bool is_buffer(const Holding& holding) { return holding.bucket.role() == Role::Buffer; }

}  // namespace

Weights::Weights(const Placement& placement, const Grid& grid, at::Device device, Precision precision,
                 size_t slots)
    : grid_(grid),
      compute_(at::TensorOptions(device).dtype(compute_dtype(precision))),
      state_(at::TensorOptions(placement.plan.offloads_optimizer ? at::Device(at::kCPU) : device)
                 .dtype(at::kFloat)),
      slots_(slots) {
  for (Holding& holding : holdings_at(placement, grid.position)) {
    first_users_.insert(first_users_.end(), holding.bucket.parameters.size(), holding.bucket.layers.front());
    if (!holding.is_on(grid.stage())) continue;
    const bool streamed = holding.sharded && placement.plan.shards_weights;
    const Bucket& bucket = held_.emplace_back(Held{std::move(holding), streamed}).bucket;
    for (const int layer : bucket.layers) {
      for (const ParameterSpec& parameter : bucket.parameters)
        parameters_.try_emplace({layer, parameter.name});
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

void Weights::attach(int layer, const Bucket& bucket, at::Tensor Parameter::* member,
                     const at::Tensor& flat) {
  for (int index = 0; index < std::ssize(bucket.parameters); ++index) {
    parameters_.at({layer, bucket.parameters[index].name}).*member =
        flat.defined() ? slice(flat, bucket.extent_of(index)).view(bucket.portions[index].shape())
                       : at::Tensor();
  }
}

void Weights::allocate(Held& held) {
  if (held.values.defined()) return;
  const at::TensorOptions options = is_buffer(held) ? compute_.dtype(at::kFloat) : compute_;
  held.values = at::empty({held.streamed ? held.owned.size() : held.bucket.size()}, options);

  // A forward pass changes buffers, while a checkpoint may still be reading the masters.
  const bool same = options.dtype() == at::kFloat && options.device() == state_.device() && !is_buffer(held);
  held.master = same ? held.owned_values() : at::empty({held.owned.size()}, state_);
  while (held.trains() && held.slots.size() < slots_)
    held.slots.push_back(held.master.new_zeros(held.master.sizes()));

  if (!held.streamed) {
    for (const int layer : held.bucket.layers) attach(layer, held.bucket, &Parameter::value, held.values);
  }
  grid_.activity().beat();
}

void Weights::release(Held& held) {
  for (const int layer : held.bucket.layers) attach(layer, held.bucket, &Parameter::value, {});
  held.values = held.master = at::Tensor();
  held.slots.clear();
}

void Weights::fill(const Held& held, const at::Tensor& owned, const ValueSource& source) const {
  for (const Bucket::Piece& piece : held.bucket.pieces(held.owned)) {
    for (int64_t done = 0; done < piece.size; done += kFillStep) {
      const Extent part{piece.offset + done, piece.offset + std::min(done + kFillStep, piece.size)};
      const at::Tensor target = owned.narrow(0, piece.at + done, part.size());
      const at::Tensor host = target.is_cpu() ? target : at::empty(target.sizes(), at::kFloat);
      const std::span values(host.mutable_data_ptr<float>(), host.numel());
      held.bucket.portions[piece.parameter].for_each_run(part, [&](int64_t offset, int64_t at, int64_t size) {
        source(held.bucket.parameters[piece.parameter], at, values.subspan(offset - part.begin, size));
      });
      if (!target.is_cpu()) target.copy_(host);
      grid_.activity().beat();
    }
  }
}

void Weights::adopt_masters() const {
  for (const Held& held : held_) {
    if (held.has_separate_master()) held.owned_values().copy_(held.master);
  }
  gather([](const Held& held) { return held.sharded && !held.streamed; });
}

void Weights::share() const {
  gather(
      [](const Held& held) { return is_buffer(held) || (held.trains() && held.sharded && !held.streamed); });
  for (const Held& held : held_) {
    if (is_buffer(held)) held.master.copy_(held.values);
  }
}

void Weights::restore_buffers() const {
  for (const Held& held : held_) {
    if (is_buffer(held)) held.values.copy_(held.master);
  }
}

void Weights::gather(const std::function<bool(const Held&)>& needs_it) const {
  std::vector<std::unique_ptr<Transfer>> transfers;
  for (const Held& held : held_) {
    if (needs_it(held)) transfers.push_back(gather_shards(grid_, "weights", held, held.values));
  }
  for (const auto& transfer : transfers) transfer->wait();
}

std::unique_ptr<Transfer> gather_shards(const Grid& grid, const std::string& what, const Holding& holding,
                                        const at::Tensor& whole) {
  const Copies& copies = holding.copies;
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (int copy = 0; copy < copies.count(); ++copy) {
    if (copy == copies.own.index) continue;
    sends.push_back({copies.replica(copy), slice(whole, holding.shard)});
    receives.push_back({copies.replica(copy), slice(whole, holding.bucket.shard(copies.share(copy)))});
  }
  return grid.to_replicas->start(fmt::format("the {} of {}", what, holding.bucket.name), std::move(sends),
                                 std::move(receives));
}

}  // namespace baton
