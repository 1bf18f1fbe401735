#pragma once

#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "base/nf4.h"
#include "engine/plan/muon_matrices.h"
#include "engine/plan/plan.h"

namespace baton {

// The figures of a bucket that memory and time depend on. Its members need only the outline of a plan.
struct BucketSize {
  int64_t elements = 0;
  std::vector<int> layers;  // Those that use it, ascending.
  Role role = Role::Trained;
  bool per_expert = false;
  bool is_constant = false;
  std::optional<Precision> storage;  // As for a Bucket.
  double state_count = 0;            // The tensors of optimizer state for each element, on average.
  int64_t nf4_group = 0;

  // Of the matrices that Muon updates. The ranks that hold them share the operations of a step.
  int64_t muon_elements = 0;
  double muon_operations = 0;
  MuonMatrix largest_matrix;

  // Of the values of `count` elements.
  int64_t value_bytes(int64_t count, Precision compute) const {
    return nf4_group > 0 ? count / nf4_group * nf4::record_bytes(nf4_group)
                         : count * element_bytes(storage.value_or(compute));
  }
  int64_t state_of(int64_t count) const { return std::llround(state_count * static_cast<double>(count)); }
  bool trains() const { return role == Role::Trained; }
  int64_t data_parallel_size(const Plan& plan) const {
    return plan.replicas / (per_expert ? plan.expert_size : 1);
  }
  int64_t shard(const Plan& plan) const { return elements / data_parallel_size(plan); }
  bool is_sharded(const Plan& plan) const {
    return plan.shards_optimizer && data_parallel_size(plan) > 1 && role != Role::Buffer;
  }
  bool has_sharded_weights(const Plan& plan) const { return plan.shards_weights && is_sharded(plan); }

  // For each element, an update reads a gradient, and reads and writes the master weight and the state, in
  // fp32.
  int64_t update_bytes(const Plan& plan) const { return 12 * owned(plan) + 8 * state_of(owned(plan)); }

  // The elements that a rank keeps master weights and optimizer state for.
  int64_t owned(const Plan& plan) const { return is_sharded(plan) ? shard(plan) : elements; }
};

// A model as the rank with the largest shards holds it. It is costly to build, so a search reuses it for all
// plans with the same tensor and expert sizes. The specs must outlive it.
struct ModelSizes {
  ModelSizes(const Config& config, std::span<const LayerSpec> layers);

  std::span<const LayerSpec> specs;
  int64_t parameters = 0;  // Of the whole model.
  int first_unfrozen = 0;  // The layers before it are frozen.
  std::vector<BucketSize> buckets;
  std::vector<std::vector<int>> buckets_of;  // By layer, as indices.
};

// Like `make_plan` in plan.h, with the sizes worked out already.
Plan make_plan(const Config& config, const ModelSizes& model, int64_t ranks, const Notify& notify,
               int64_t device_memory = 0);

inline bool is_recomputable(const LayerSpec& spec) { return spec.block >= 0 && !spec.frozen; }

// By layer, the stage that runs it.
std::vector<int> stages_of_layers(const Plan& plan);

}  // namespace baton
