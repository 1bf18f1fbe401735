#include "engine/plan/placement.h"

#include "engine/plan/inventory.h"

namespace baton {

Holding::Holding(const Plan& plan, Bucket whole, int replica)
    : bucket(std::move(whole)),
      copies(plan, bucket, replica),
      sharded(Stock{.role = bucket.role(), .per_expert = bucket.per_expert()}.is_sharded(plan)),
      shard(bucket.shard(copies.own)),
      owned(sharded ? shard : Extent{0, bucket.size()}) {
  const std::vector<int> stage_of = stages_of_layers(plan);
  for (const int layer : bucket.layers) stages.push_back(stage_of[layer]);
}

std::vector<Holding> holdings_at(const Placement& placement, const Position& position) {
  std::vector<Holding> holdings;
  for (Bucket& bucket : make_buckets(placement.specs, placement.plan.seat_at(position)))
    holdings.emplace_back(placement.plan, std::move(bucket), position.replica);
  return holdings;
}

}  // namespace baton
