#include "engine/optim/gradient_reducer.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "layers/parallel/collectives.h"

namespace baton {

GradientReducer::GradientReducer(Weights& weights, const Plan& plan, const DeviceMesh& mesh,
                                 at::Device device)
    : weights_(weights), plan_(plan), mesh_(mesh), device_(device), uses_(plan.chunks.back().end) {
  for (const FlatParameter& flat : weights.flat()) {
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

at::Tensor GradientReducer::new_buffer(int64_t size) const {
  return at::empty({size}, at::TensorOptions(device_).dtype(at::kFloat));
}

void GradientReducer::before_backward_weight(int layer) {
  for (Use& use : uses_[layer]) start_accumulating(use);
}

void GradientReducer::start_accumulating(Use& use) {
  if (use.accumulating) return;
  while (std::ranges::count(reductions_, &use, &Reduction::use) > 0) finish_oldest_reduction();
  if (!use.accumulator.defined()) use.accumulator = new_buffer(use.flat->bucket.size());
  weights_.attach(use.layer, use.flat->bucket, &Parameter::gradient, use.accumulator.zero_());
  use.accumulating = true;
}

void GradientReducer::after_backward_weight(int layer, int slot) {
  if (!plan_.rounds.ends_round(slot)) return;
  for (Use& use : uses_[layer]) {
    if (reductions_.size() == kReductionsInFlight) finish_oldest_reduction();
    start_reduce_scatter(use, plan_.rounds.round_of(slot));
  }
}

void GradientReducer::poll() {
  for (const Reduction& reduction : reductions_) reduction.transfer->done();
}

void GradientReducer::start_reduce_scatter(Use& use, int64_t round) {
  const FlatParameter& flat = *use.flat;
  const ProcessGroup replicas = mesh_.data_parallel(flat.data_parallel);
  // Groups are dealt in order, so an expert-parallel group has work in this round if its first rank has.
  const auto has_group = [&](int rank) {
    return plan_.rounds.group_size(round, int64_t{rank} * flat.data_parallel.stride) > 0;
  };
  const bool contributes = has_group(replicas.rank());
  if (contributes)
    start_accumulating(use);  // A short batch may have left the whole group without a micro-batch.

  reductions_.push_back(
      {&use, replicas.start_reduce_scatter(
                 fmt::format("round {} of the gradients of {}", round + 1, flat.bucket.name),
                 contributes ? flat.shards(use.accumulator) : Tensors(), has_group, use.total,
                 /*accumulate=*/round > 0)});

  use.accumulating = false;
  weights_.attach(use.layer, flat.bucket, &Parameter::gradient, {});
  if (plan_.shards_gradients) use.accumulator.reset();  // The transfer keeps it for as long as it is needed.
}

void GradientReducer::finish_oldest_reduction() {
  reductions_.front().transfer->wait();
  reductions_.pop_front();
}

GradientReducer::Use& GradientReducer::use_of(const FlatParameter& flat, int layer) {
  return *std::ranges::find(uses_[layer], &flat, &Use::flat);
}

// Every stage that uses a tied weight sends its totals to the others, and each adds them all in the same
// order. The sum is left in the use that this returns.
GradientReducer::Use& GradientReducer::add_tied_uses(const FlatParameter& flat) {
  const std::vector<int>& stages = flat.stages;
  const auto first_on = [&](int stage) { return std::ranges::find(stages, stage) - stages.begin(); };
  Use& result = use_of(flat, flat.bucket.layers[first_on(mesh_.stage())]);

  Tensors terms;
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (int i = 0; i < std::ssize(stages); ++i) {
    if (stages[i] != mesh_.stage()) {
      receives.push_back({stages[i], terms.emplace_back(new_buffer(result.total.numel()))});
      continue;
    }
    terms.push_back(use_of(flat, flat.bucket.layers[i]).total);
    for (int j = 0; j < std::ssize(stages); ++j) {
      if (stages[j] != mesh_.stage() && first_on(stages[j]) == j) sends.push_back({stages[j], terms.back()});
    }
  }
  if (!receives.empty())
    mesh_.to_stages()
        .start("the gradients of " + flat.bucket.name, std::move(sends), std::move(receives))
        ->wait();
  add_in_order(terms, result.total);
  return result;
}

Tensors GradientReducer::finish() {
  while (!reductions_.empty()) finish_oldest_reduction();

  Tensors owned;
  std::vector<std::unique_ptr<Transfer>> gathers;
  for (const FlatParameter& flat : weights_.flat()) {
    if (!flat.trains()) {
      owned.emplace_back();
      continue;
    }
    const Use& use = add_tied_uses(flat);
    if (flat.bucket.sums_over_tensor_ranks())
      mesh_.peers().tensor.all_reduce("the gradients of " + flat.bucket.name, use.total);
    if (flat.sharded || flat.data_parallel.size() == 1) {
      owned.push_back(use.total);
      continue;
    }
    // Without ZeRO every replica makes the whole update, so it needs the whole gradient.
    if (!use.total.is_alias_of(use.accumulator)) slice(use.accumulator, flat.shard).copy_(use.total);
    gathers.push_back(all_gather_bucket(mesh_, "summed gradients", flat, use.accumulator));
    owned.push_back(use.accumulator);
  }
  for (const auto& gather : gathers) gather->wait();
  return owned;
}

}  // namespace baton
