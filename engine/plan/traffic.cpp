#include "engine/plan/traffic.h"

namespace baton {
ParameterTraffic::ParameterTraffic(const Config& config, const ModelSizes& model, const Plan& plan,
                                   size_t layer) {
  for (const int index : model.buckets_of[layer]) {
    const BucketSize& bucket = model.buckets[index];
    const int64_t others = bucket.elements - bucket.shard(plan);
    if (bucket.has_sharded_weights(plan)) per_pass += bucket.value_bytes(others, config.precision);
    if (!bucket.trains()) continue;
    const int64_t weight_bytes = bucket.value_bytes(1, config.precision);
    per_reduction += 4 * others;
    if (bucket.layers.front() != static_cast<int>(layer)) continue;  // A shared weight counts once from here.
    if (!bucket.has_sharded_weights(plan)) per_step += (bucket.is_sharded(plan) ? weight_bytes : 4) * others;
    if (plan.offloads_optimizer) offloaded += (4 + weight_bytes) * bucket.owned(plan);
    touched_bytes += bucket.update_bytes(plan);

    // A replica orthogonalizes an equal share of the matrices. Under ZeRO, the pieces of that share come from
    // the other replicas and go back to them; without it, the whole result goes to each. The same share is
    // collected from the tensor ranks, and returned.
    const int64_t replicas = bucket.data_parallel_size(plan);
    const int64_t share = 4 * bucket.muon_elements / replicas;
    muon_to_replicas += bucket.is_sharded(plan) ? 2 * (share - share / replicas) : share * (replicas - 1);
    muon_to_tensor_ranks += 2 * (share - share / plan.tensor_size);
    if (plan.offloads_optimizer)
      offloaded += 2 * (bucket.is_sharded(plan) ? share : 4 * bucket.muon_elements);
    muon_operations += bucket.muon_operations / static_cast<double>(replicas * plan.tensor_size);
  }
}

LayerTraffic traffic_of_pass(const LayerSpec& spec, const LayerTraffic& both) {
  return spec.frozen ? both : LayerTraffic{(both.exchanges + 1) / 2, both.bytes / 2};
}

int64_t recomputed_slots(const Plan& plan) {
  if (plan.recompute == Recompute::Never) return 0;
  return plan.rounds.slots() - (plan.recompute == Recompute::ExceptLast ? 1 : 0);
}

int64_t passes_in_step(const LayerSpec& spec, const Plan& plan) {
  return (spec.frozen ? 1 : 2) * plan.rounds.slots() + (is_recomputable(spec) ? recomputed_slots(plan) : 0);
}

// A recomputation all-gathers the weights again. A segment's last layer is the exception, because it goes
// straight on to its backward pass and keeps them.
std::vector<int64_t> weight_gathers(const ModelSizes& model, const Plan& plan) {
  std::vector<int64_t> gathers;
  gathers.reserve(model.specs.size());
  for (const LayerSpec& spec : model.specs) gathers.push_back((spec.frozen ? 1 : 2) * plan.rounds.slots());
  for (const std::vector<Segment>& segments : plan.segments) {
    for (const auto& [layers, recomputable] : segments) {
      for (int layer = layers.begin; recomputable && layer + 1 < layers.end; ++layer)
        gathers[layer] += recomputed_slots(plan);
    }
  }
  return gathers;
}

}  // namespace baton
