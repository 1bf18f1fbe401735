#include "engine/optim/handover.h"

#include <algorithm>
#include <map>

#include "engine/transport/mpi_transport.h"

namespace baton {
namespace {

// What `owned` has of one parameter, counted from the start of its portion.
Extent part_of(const Bucket& bucket, int parameter, Extent owned) {
  const Extent extent = overlap(bucket.extent_of(parameter), owned);
  return {extent.begin - bucket.offsets[parameter], extent.end - bucket.offsets[parameter]};
}

// One parameter in one of the two layouts. Ranks that exchange it have portions of the same size, so this
// rank's view of the bucket serves for all of them.
struct Whereabouts {
  const Plan* plan;
  const Holding* holding;
  int parameter;
  Weights::Held* held;  // Null unless this rank has it.

  Copies copies_at(const Position& at) const { return {*plan, holding->bucket, at.replica}; }

  Extent owned_at(const Position& at) const {
    if (!holding->is_on(at.stage)) return {};
    const Bucket& bucket = holding->bucket;
    return part_of(bucket, parameter, holding->sharded ? bucket.shard(copies_at(at).own) : holding->owned);
  }

  // The master weights, and then the first `slots` of the optimizer's.
  Tensors state(Extent extent, size_t slots) const {
    const int64_t at = held->bucket.offsets[parameter] + extent.begin - held->owned.begin;
    Tensors views{held->master.narrow(0, at, extent.size())};
    for (size_t slot = 0; slot < slots; ++slot)
      views.push_back(held->slots[slot].narrow(0, at, extent.size()));
    return views;
  }
};

// What one rank gives another. Where several could, the receiver itself is preferred, then its old pipeline.
Extent gift(const Whereabouts& before, const Whereabouts& after, int giver, int receiver) {
  const Position from = before.plan->position_of(giver);
  const Position was = before.plan->position_of(receiver);
  const Position to = after.plan->position_of(receiver);
  const Holding& old = *before.holding;
  const bool same_portion =
      from.tensor == to.tensor && before.copies_at(from).first == after.copies_at(to).first;
  const bool chosen = from.stage == (old.is_on(was.stage) ? was.stage : old.stages.front()) &&
                      (old.sharded || before.copies_at(from).own.index == before.copies_at(was).own.index);
  return same_portion && chosen ? overlap(before.owned_at(from), after.owned_at(to)) : Extent{};
}

Weights::Held* find_held(Weights& weights, const Holding& holding) {
  const auto held = std::ranges::find(weights.held(), holding.bucket.first_parameter,
                                      [](const Holding& h) { return h.bucket.first_parameter; });
  return held == weights.held().end() ? nullptr : &*held;
}

// This rank's messages for one new bucket.
struct Consignment {
  void add(const Whereabouts& before, const Whereabouts& after, const Communicator& world) {
    const Weights::Held* either = before.held != nullptr ? before.held : after.held;
    if (either == nullptr) return;
    const size_t slots = before.holding->trains() && after.holding->trains() ? either->slots.size() : 0;

    for (int peer = 0; peer < world.size(); ++peer) {
      const Extent given = gift(before, after, world.rank(), peer);
      const Extent taken = gift(before, after, peer, world.rank());
      const Tensors out = given.size() > 0 ? before.state(given, slots) : Tensors();
      const Tensors in = taken.size() > 0 ? after.state(taken, slots) : Tensors();
      if (peer == world.rank()) {
        for (size_t i = 0; i < in.size(); ++i) in[i].copy_(out[i]);
        continue;
      }
      for (const at::Tensor& tensor : out) sends.push_back({peer, tensor});
      for (const at::Tensor& tensor : in) receives.push_back({peer, tensor});
    }
  }

  std::vector<Message> sends;
  std::vector<Message> receives;
};

}  // namespace

void hand_over(const Placement& old_placement, Weights& old_weights, const Placement& placement,
               Weights& weights, const Communicator& world) {
  const Plan& old_plan = old_placement.plan;
  const std::vector<Holding> old_holdings = holdings_at(old_placement, old_plan.position_of(world.rank()));
  std::map<std::string, Whereabouts> origins;
  std::map<const Holding*, size_t> unmoved;
  for (const Holding& holding : old_holdings) {
    unmoved[&holding] = holding.bucket.parameters.size();
    for (int p = 0; p < std::ssize(holding.bucket.parameters); ++p)
      origins[holding.bucket.parameters[p].name] = {&old_plan, &holding, p, find_held(old_weights, holding)};
  }

  // The state may lie on the host or on a device, and MPI carries both.
  const auto transport = mpi_transport(world, /*strict=*/false);
  for (const Holding& holding : holdings_at(placement, placement.plan.position_of(world.rank()))) {
    Weights::Held* held = find_held(weights, holding);
    if (held != nullptr) weights.allocate(*held);
    Consignment consignment;
    for (int p = 0; p < std::ssize(holding.bucket.parameters); ++p) {
      const Whereabouts& origin = origins.at(holding.bucket.parameters[p].name);
      consignment.add(origin, {&placement.plan, &holding, p, held}, world);
      if (--unmoved[origin.holding] == 0 && origin.held != nullptr) old_weights.release(*origin.held);
    }
    transport
        ->start("the state of " + holding.bucket.name, std::move(consignment.sends),
                std::move(consignment.receives))
        ->wait();
    world.activity().beat();
  }
  weights.adopt_masters();
}

}  // namespace baton
