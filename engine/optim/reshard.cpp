#include "engine/optim/reshard.h"

#include <algorithm>
#include <map>

#include "engine/transport/mpi_transport.h"

namespace baton {
namespace {

// What `owned` has of one parameter, counted from the start of its shard.
IndexRange part_of(const Bucket& bucket, int parameter, IndexRange owned) {
  const IndexRange range = overlap(bucket.range_of(parameter), owned);
  return {range.begin - bucket.offsets[parameter], range.end - bucket.offsets[parameter]};
}

// One parameter in one of the two layouts. Ranks that exchange it have shards of the same size, so this
// rank's view of the bucket serves for all of them.
struct ParameterLocation {
  const Plan* plan;
  const BucketPlacement* placed;
  int parameter;
  Weights::FlatParameter* flat;  // Null unless this rank has it.

  DataParallelGroup copies_at(const MeshCoordinate& at) const { return {*plan, placed->bucket, at.replica}; }

  IndexRange owned_at(const MeshCoordinate& at) const {
    if (!placed->is_on(at.stage)) return {};
    const Bucket& bucket = placed->bucket;
    return part_of(bucket, parameter, placed->sharded ? bucket.shard(copies_at(at).own) : placed->owned);
  }

  // The master weights, and then the first `slots` of the optimizer's.
  Tensors state(IndexRange range, size_t slots) const {
    const int64_t at = flat->bucket.offsets[parameter] + range.begin - flat->owned.begin;
    Tensors views{flat->master.narrow(0, at, range.size())};
    for (size_t slot = 0; slot < slots; ++slot)
      views.push_back(flat->slots[slot].narrow(0, at, range.size()));
    return views;
  }
};

// What one rank gives another. Where several could, the receiver itself is preferred, then its old pipeline.
IndexRange range_sent(const ParameterLocation& before, const ParameterLocation& after, int sender, int receiver) {
  const MeshCoordinate from = before.plan->coordinate_of(sender);
  const MeshCoordinate was = before.plan->coordinate_of(receiver);
  const MeshCoordinate to = after.plan->coordinate_of(receiver);
  const BucketPlacement& old = *before.placed;
  const bool same_shard =
      from.tensor == to.tensor && before.copies_at(from).first == after.copies_at(to).first;
  const bool chosen = from.stage == (old.is_on(was.stage) ? was.stage : old.stages.front()) &&
                      (old.sharded || before.copies_at(from).own.index == before.copies_at(was).own.index);
  return same_shard && chosen ? overlap(before.owned_at(from), after.owned_at(to)) : IndexRange{};
}

Weights::FlatParameter* find_flat(Weights& weights, const BucketPlacement& placed) {
  const auto flat = std::ranges::find(weights.flat(), placed.bucket.first_parameter,
                                      [](const BucketPlacement& h) { return h.bucket.first_parameter; });
  return flat == weights.flat().end() ? nullptr : &*flat;
}

// This rank's messages for one new bucket.
struct BucketMessages {
  void add(const ParameterLocation& before, const ParameterLocation& after, const Communicator& world) {
    const Weights::FlatParameter* either = before.flat != nullptr ? before.flat : after.flat;
    if (either == nullptr) return;
    const size_t slots = before.placed->trains() && after.placed->trains() ? either->slots.size() : 0;

    for (int peer = 0; peer < world.size(); ++peer) {
      const IndexRange given = range_sent(before, after, world.rank(), peer);
      const IndexRange taken = range_sent(before, after, peer, world.rank());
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

void reshard(const Placement& old_placement, Weights& old_weights, const Placement& placement,
               Weights& weights, const Communicator& world) {
  const Plan& old_plan = old_placement.plan;
  const std::vector<BucketPlacement> old_buckets = bucket_placements_at(old_placement, old_plan.coordinate_of(world.rank()));
  std::map<std::string, ParameterLocation> origins;
  std::map<const BucketPlacement*, size_t> unmoved;
  for (const BucketPlacement& placed : old_buckets) {
    unmoved[&placed] = placed.bucket.parameters.size();
    for (int p = 0; p < std::ssize(placed.bucket.parameters); ++p)
      origins[placed.bucket.parameters[p].name] = {&old_plan, &placed, p, find_flat(old_weights, placed)};
  }

  // The state may lie on the host or on a device, and MPI carries both.
  const auto transport = mpi_transport(world, /*strict=*/false);
  for (const BucketPlacement& placed : bucket_placements_at(placement, placement.plan.coordinate_of(world.rank()))) {
    Weights::FlatParameter* flat = find_flat(weights, placed);
    if (flat != nullptr) weights.allocate(*flat);
    BucketMessages messages;
    for (int p = 0; p < std::ssize(placed.bucket.parameters); ++p) {
      const ParameterLocation& origin = origins.at(placed.bucket.parameters[p].name);
      messages.add(origin, {&placement.plan, &placed, p, flat}, world);
      if (--unmoved[origin.placed] == 0 && origin.flat != nullptr) old_weights.release(*origin.flat);
    }
    transport
        ->start("the state of " + placed.bucket.name, std::move(messages.sends),
                std::move(messages.receives))
        ->wait();
    world.activity().beat();
  }
  weights.adopt_masters();
}

}  // namespace baton
