#include "engine/plan/model_sizes.h"

#include "engine/plan/bucket.h"
#include "engine/plan/parameter_groups.h"

namespace baton {
namespace {

// The matrices of one expert-parallel rank stand for those of each.
void add_muon_sizes(const Config& config, const Bucket& bucket, int parameter, BucketSize& size) {
  size.muon_elements += bucket.range_of(parameter).size();
  for (const MuonMatrix& matrix :
       muon_matrices(bucket.parameters[parameter], static_cast<int>(config.expert_parallel_size))) {
    if (matrix.expert_rank.value_or(0) != 0) break;
    size.muon_operations += static_cast<double>(config.optimizer.ns_steps) * matrix.operations();
    if (matrix.elements() > size.largest_matrix.elements()) size.largest_matrix = matrix;
  }
}

}  // namespace

ModelSizes::ModelSizes(const Config& config, std::span<const LayerSpec> layers)
    : specs(layers),
      parameters(distinct_parameters(layers)),
      first_unfrozen(frozen_count(layers)),
      buckets_of(layers.size()) {
  const ModelParallelRank mp_rank{GroupRank::last_of(config.tensor_parallel_size),
                                  GroupRank::last_of(config.expert_parallel_size)};
  for (const Bucket& bucket : make_buckets(layers, mp_rank)) {
    for (const int layer : bucket.layers) buckets_of[layer].push_back(static_cast<int>(buckets.size()));
    BucketSize& size =
        buckets.emplace_back(BucketSize{bucket.size(), bucket.layers, bucket.role(), bucket.per_expert(),
                                        bucket.is_constant(), bucket.storage(), 0, bucket.nf4_group});
    double state = 0;
    for (int p = 0; p < std::ssize(bucket.parameters); ++p) {
      const ParameterGroup group = group_of(config.optimizer, bucket.parameters[p]);
      state += group.state.size() * bucket.range_of(p).size();
      if (group.takes_muon()) add_muon_sizes(config, bucket, p, size);
    }
    size.state_count = state / std::max<int64_t>(bucket.size(), 1);
  }
}

std::vector<int> stages_of_layers(const Plan& plan) {
  std::vector<int> stages;
  for (int chunk = 0; chunk < plan.schedule.chunks(); ++chunk)
    stages.resize(plan.chunks[chunk].end, plan.schedule.rank_of_chunk[chunk]);
  return stages;
}

}  // namespace baton
