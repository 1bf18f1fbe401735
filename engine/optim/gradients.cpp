#include "engine/optim/gradients.h"

#include <ATen/ops/empty.h>

#include <algorithm>

namespace baton {
namespace {

// Adds `parts` from left to right, spoiling the first, and leaves the sum in `total`, which may be one of
// them.
void add_in_order(const Tensors& parts, const at::Tensor& total) {
  for (size_t i = 1; i < parts.size(); ++i) parts[0].add_(parts[i]);
  if (!parts[0].is_alias_of(total)) total.copy_(parts[0]);
}

}  // namespace

Gradients::Gradients(Weights& weights, const Plan& plan, const DeviceMesh& mesh, at::Device device)
    : weights_(weights), plan_(plan), mesh_(mesh), device_(device), uses_(plan.chunks.back().end) {
  for (const Weights::FlatParameter& flat : weights.flat()) {
    for (size_t i = 0; i < flat.stages.size(); ++i) {
      if (!flat.trains() || flat.stages[i] != mesh.stage()) continue;
      const int layer = flat.bucket.layers[i];
      Use& use = uses_[layer].emplace_back(Use{.flat = &flat, .layer = layer});
      if (!plan.shards_gradients) use.accumulator = new_buffer(flat.bucket.size());
      const bool in_place = !plan.shards_gradients && plan.rounds.count() == 1;
      use.total = in_place ? slice(use.accumulator, flat.shard) : new_buffer(flat.shard.size());
    }
  }
}

at::Tensor Gradients::new_buffer(int64_t size) const {
  return at::empty({size}, at::TensorOptions(device_).dtype(at::kFloat));
}

// Groups are dealt in order, so expert peers have one if the first of them has.
bool Gradients::has_group(const Use& use, int64_t round, int copy) const {
  return plan_.rounds.group_size(round, int64_t{copy} * use.flat->copies.stride) > 0;
}

void Gradients::open(int layer) {
  for (Use& use : uses_[layer]) start_filling(use);
}

void Gradients::start_filling(Use& use) {
  if (use.filling) return;
  while (std::ranges::count(exchanges_, &use, &Exchange::use) > 0) finish_oldest_exchange();
  if (!use.accumulator.defined()) use.accumulator = new_buffer(use.flat->bucket.size());
  weights_.attach(use.layer, use.flat->bucket, &Parameter::gradient, use.accumulator.zero_());
  use.filling = true;
}

void Gradients::close(int layer, int slot) {
  if (!plan_.rounds.ends_round(slot)) return;
  for (Use& use : uses_[layer]) {
    if (exchanges_.size() == kExchangesInFlight) finish_oldest_exchange();
    start_exchange(use, plan_.rounds.round_of(slot));
  }
}

void Gradients::poll() {
  for (const Exchange& exchange : exchanges_) exchange.transfer->done();
}

void Gradients::start_exchange(Use& use, int64_t round) {
  const Weights::FlatParameter& flat = *use.flat;
  const DataParallelGroup& copies = flat.copies;
  const bool contributes = has_group(use, round, copies.own.index);
  if (contributes) start_filling(use);  // A small batch may have left the whole group empty.

  Exchange exchange{.use = &use, .round = round};
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (int copy = 0; copy < copies.count(); ++copy) {
    const at::Tensor part =
        contributes ? slice(use.accumulator, flat.bucket.shard(copies.share(copy))) : at::Tensor();
    if (copy == copies.own.index) {
      if (contributes) exchange.parts.push_back(part);
      continue;
    }
    if (contributes) sends.push_back({copies.replica(copy), part});
    if (has_group(use, round, copy))
      receives.push_back({copies.replica(copy), exchange.parts.emplace_back(new_buffer(flat.shard.size()))});
  }
  exchange.transfer = mesh_.to_replicas->start(
      fmt::format("round {} of the gradients of {}", round + 1, use.flat->bucket.name), std::move(sends),
      std::move(receives));
  exchanges_.push_back(std::move(exchange));

  use.filling = false;
  weights_.attach(use.layer, flat.bucket, &Parameter::gradient, {});
  if (plan_.shards_gradients) use.accumulator.reset();  // The exchange holds it for as long as it is needed.
}

void Gradients::finish_oldest_exchange() {
  Exchange& exchange = exchanges_.front();
  exchange.transfer->wait();
  const at::Tensor& total = exchange.use->total;
  if (exchange.round > 0) exchange.parts.insert(exchange.parts.begin(), total);
  add_in_order(exchange.parts, total);
  exchanges_.pop_front();
}

Gradients::Use& Gradients::use_of(const Weights::FlatParameter& flat, int layer) {
  return *std::ranges::find(uses_[layer], &flat, &Use::flat);
}

// Leaves the sum over all of a bucket's uses, on whichever stages, in the total of the use that it returns.
Gradients::Use& Gradients::add_uses(const Weights::FlatParameter& flat) {
  const std::vector<int>& stages = flat.stages;
  const auto first_on = [&](int stage) { return std::ranges::find(stages, stage) - stages.begin(); };
  Use& result = use_of(flat, flat.bucket.layers[first_on(mesh_.stage())]);

  Tensors parts;
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (int i = 0; i < std::ssize(stages); ++i) {
    if (stages[i] != mesh_.stage()) {
      receives.push_back({stages[i], parts.emplace_back(new_buffer(result.total.numel()))});
      continue;
    }
    parts.push_back(use_of(flat, flat.bucket.layers[i]).total);
    for (int j = 0; j < std::ssize(stages); ++j) {
      if (stages[j] != mesh_.stage() && first_on(stages[j]) == j) sends.push_back({stages[j], parts.back()});
    }
  }
  if (!receives.empty()) {
    mesh_.to_stages->start("the gradients of " + flat.bucket.name, std::move(sends), std::move(receives))
        ->wait();
  }
  add_in_order(parts, result.total);
  return result;
}

Tensors Gradients::finish() {
  while (!exchanges_.empty()) finish_oldest_exchange();

  Tensors owned;
  std::vector<std::unique_ptr<Transfer>> gathers;
  for (const Weights::FlatParameter& flat : weights_.flat()) {
    if (!flat.trains()) {
      owned.emplace_back();
      continue;
    }
    const Use& use = add_uses(flat);
    if (flat.sharded || flat.copies.count() == 1) {
      owned.push_back(use.total);
      continue;
    }
    // Without ZeRO every replica makes the whole update, so it needs the whole gradient.
    if (!use.total.is_alias_of(use.accumulator)) slice(use.accumulator, flat.shard).copy_(use.total);
    gathers.push_back(gather_shards(mesh_, "summed gradients", flat, use.accumulator));
    owned.push_back(use.accumulator);
  }
  for (const auto& gather : gathers) gather->wait();
  return owned;
}

}  // namespace baton
