#pragma once

// Which ways of dividing a job's ranks suit a config. Nothing here needs the model's layers.

#include <baton/config.h>

#include <cstdint>
#include <string_view>
#include <vector>

namespace baton {

// In ascending order.
std::vector<int64_t> divisors(int64_t whole);

// The values of `tensor_parallel.size` that the model allows, in ascending order.
std::vector<int64_t> tensor_sizes(const ModelConfig& model);

// Refuses a size that is not one of those. `where` names the setting.
void require_tensor_size(const Config& config, std::string_view where);

// The ranks of one replica.
inline int64_t replica_ranks(const Config& config) {
  return config.pipeline.stages * config.tensor_parallel_size;
}

// The fewest ranks that the config runs on. Every count that it runs on is a multiple.
inline int64_t fewest_ranks(const Config& config) {
  return replica_ranks(config) * config.expert_parallel_size;
}

// The number of replicas that `ranks` make. Refuses a count that the layout does not divide.
int64_t replica_count(const Config& config, int64_t ranks);

// Refuses a job in which the ranks that divide a layer are not on one node. `nodes` tells each rank's.
void require_tensor_groups_on_nodes(const Config& config, const std::vector<int64_t>& nodes);

// The most replicas that freezing can make of `ranks`, each with a micro-batch. Needs the batch resolved.
int64_t most_replicas(const Config& config, int64_t ranks);

}  // namespace baton
