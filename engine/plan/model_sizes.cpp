#include "engine/plan/model_sizes.h"

#include "engine/plan/bucket.h"
#include "engine/plan/parameter_groups.h"

namespace baton {

ModelSizes::ModelSizes(const Config& config, std::span<const LayerSpec> layers)
    : specs(layers),
      parameters(distinct_parameters(layers)),
      first_unfrozen(frozen_count(layers)),
      buckets_of(layers.size()) {
  const ModelParallelRank mp_rank{GroupRank::last_of(config.tensor_parallel_size),
                                  GroupRank::last_of(config.expert_parallel_size)};
  for (const Bucket& bucket : make_buckets(layers, mp_rank)) {
    for (const int layer : bucket.layers) buckets_of[layer].push_back(static_cast<int>(buckets.size()));
    double state = 0;
    for (int p = 0; p < std::ssize(bucket.parameters); ++p)
      state += group_of(config.optimizer, bucket.parameters[p]).state.size() * bucket.range_of(p).size();
    buckets.push_back({bucket.size(), bucket.layers, bucket.role(), bucket.per_expert(), bucket.is_constant(),
                       bucket.storage(), state / std::max<int64_t>(bucket.size(), 1), bucket.nf4_group});
  }
}

std::vector<int> stages_of_layers(const Plan& plan) {
  std::vector<int> stages;
  for (int chunk = 0; chunk < plan.schedule.chunks(); ++chunk)
    stages.resize(plan.chunks[chunk].end, plan.schedule.rank_of_chunk[chunk]);
  return stages;
}

}  // namespace baton
