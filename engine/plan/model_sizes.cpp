#include "engine/plan/model_sizes.h"

#include "engine/plan/bucket.h"

namespace baton {

ModelSizes::ModelSizes(const Config& config, std::span<const LayerSpec> layers)
    : specs(layers),
      parameters(distinct_parameters(layers)),
      first_live(frozen_count(layers)),
      buckets_of(layers.size()) {
  const ModelParallelRank mp_rank{GroupRank::last_of(config.tensor_parallel_size), GroupRank::last_of(config.expert_parallel_size)};
  for (const Bucket& bucket : make_buckets(layers, mp_rank)) {
    for (const int layer : bucket.layers) buckets_of[layer].push_back(static_cast<int>(buckets.size()));
    buckets.push_back({bucket.size(), bucket.layers, bucket.role(), bucket.per_expert()});
  }
}

std::vector<int> stages_of_layers(const Plan& plan) {
  std::vector<int> stages;
  for (int chunk = 0; chunk < plan.schedule.chunks(); ++chunk)
    stages.resize(plan.chunks[chunk].end, plan.schedule.rank_of_chunk[chunk]);
  return stages;
}

}  // namespace baton
