#include "engine/batch.h"

#include <algorithm>
#include <optional>
#include <ranges>

#include "engine/comm/failure.h"

namespace baton {
namespace {

// The first `count` slots of a replica.
Slots deal(const Model& model, const Rounds& rounds, const MicroBatchList& list, int replica, int64_t count) {
  const int group_size = model.plan().coupled_replicas();
  const int first_peer = replica - replica % group_size;
  Slots slots(count);
  for (int64_t slot = 0; slot < count; ++slot) {
    const auto index_for = [&](int runner) { return rounds.micro_batch(slot, runner).value_or(list.size); };
    const auto has_work = [&](int runner) { return index_for(runner) < list.size; };
    if (has_work(replica)) {
      slots[slot] = list.make(index_for(replica));
    } else if (std::ranges::any_of(std::views::iota(first_peer, first_peer + group_size), has_work)) {
      slots[slot] = list.make_filler();
    }
  }
  return slots;
}

// Evaluation sums no gradients, so each micro-batch can be a gradient group of its own.
Rounds evaluation_rounds(const Plan& plan, int64_t size) {
  return {size, size, plan.replicas, Dealing::InTurn, plan.sequence_size};
}

}  // namespace

Slots deal_for_training(const Model& model, const MicroBatchList& list) {
  const Rounds& rounds = model.plan().rounds;
  return deal(model, rounds, list, model.mesh().replica(), rounds.slots());
}

int audited_replica(const Model& model) { return model.mesh().replica() % model.plan().coupled_replicas(); }

std::optional<MicroBatch> deal_for_audit(const Model& model, const MicroBatchList& list) {
  return deal(model, model.plan().rounds, list, audited_replica(model), 1).front();
}

std::vector<double> evaluate_micro_batches(Model& model, const MicroBatchList& list) {
  const DeviceMesh& mesh = model.mesh();
  const Rounds rounds = evaluation_rounds(model.plan(), list.size);
  Slots slots;
  together(mesh.world, [&] { slots = deal(model, rounds, list, mesh.replica(), rounds.slots()); });
  const std::vector<double> by_slot = model.evaluate(std::move(slots));

  // Each loss is known to one rank and zero on the others, so the all-reduce is exact.
  std::vector<double> losses(list.size);
  for (int64_t slot = 0; slot < rounds.slots(); ++slot) {
    if (const auto index = rounds.micro_batch(slot, mesh.replica())) losses[*index] = by_slot[slot];
  }
  mesh.activity().begin("agreeing on the validation loss");
  mesh.world.all_reduce(losses);
  return losses;
}

std::vector<int> evaluating_replicas(const Plan& plan, int64_t size) {
  const Rounds rounds = evaluation_rounds(plan, size);
  std::vector<int> replicas(size);
  for (int64_t slot = 0; slot < rounds.slots(); ++slot) {
    for (int replica = 0; replica < plan.replicas; ++replica) {
      if (const auto index = rounds.micro_batch(slot, replica)) replicas[*index] = replica;
    }
  }
  return replicas;
}

}  // namespace baton
