#pragma once

#include <vector>

#include "engine/plan/bucket.h"
#include "engine/plan/plan.h"

namespace baton {

// Its size is not positive if they have nothing in common.
inline IndexRange overlap(IndexRange a, IndexRange b) { return {std::max(a.begin, b.begin), std::min(a.end, b.end)}; }

// A model's layers, and where they go.
struct Placement {
  std::vector<LayerSpec> specs;
  Plan plan;

  int first_live_layer() const { return frozen_count(specs); }
};

// The replicas that hold the same shard of a bucket as one of them does: all of them, or for experts one in
// each group of expert peers.
struct DataParallelGroup {
  DataParallelGroup(const Plan& plan, const Bucket& bucket, int replica)
      : stride(bucket.per_expert() ? plan.expert_size : 1),
        first(replica % stride),
        own{replica / stride, plan.replicas / stride} {}

  int count() const { return own.count; }
  GroupRank share(int copy) const { return {copy, own.count}; }
  int replica(int copy) const { return first + copy * stride; }

  int stride;
  int first;
  GroupRank own;
};

// What the ranks at one replica of a plan do with one bucket.
struct BucketPlacement {
  BucketPlacement(const Plan& plan, Bucket whole, int replica);

  bool is_on(int stage) const { return std::ranges::count(stages, stage) > 0; }
  bool trains() const { return bucket.role() == Role::Trained; }

  Bucket bucket;
  DataParallelGroup copies;
  std::vector<int> stages;  // Where each of the bucket's layers runs. Every one holds and updates the bucket.
  bool sharded;             // By ZeRO, among the copies.
  IndexRange shard;             // What this copy sums the gradient of, and saves.
  IndexRange owned;             // What it keeps master weights and optimizer state for: the shard, or all.
};

// For each of the model's buckets, on whichever stage.
std::vector<BucketPlacement> bucket_placements_at(const Placement& placement, const MeshCoordinate& position);

}  // namespace baton
