#include "engine/plan/inventory.h"

#include "engine/plan/bucket.h"

namespace baton {

Inventory::Inventory(const Config& config, std::span<const LayerSpec> layers)
    : specs(layers),
      parameters(distinct_parameters(layers)),
      first_live(frozen_count(layers)),
      stocks_of(layers.size()) {
  const Seat seat{Share::last_of(config.tensor_parallel_size), Share::last_of(config.expert_parallel_size)};
  for (const Bucket& bucket : make_buckets(layers, seat)) {
    for (const int layer : bucket.layers) stocks_of[layer].push_back(static_cast<int>(stocks.size()));
    stocks.push_back({bucket.size(), bucket.layers, bucket.role(), bucket.per_expert()});
  }
}

std::vector<int> stages_of_layers(const Plan& plan) {
  std::vector<int> stages;
  for (int chunk = 0; chunk < plan.schedule.chunks(); ++chunk)
    stages.resize(plan.chunks[chunk].end, plan.schedule.rank_of_chunk[chunk]);
  return stages;
}

}  // namespace baton
