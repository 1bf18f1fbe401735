#include "engine/plan/links.h"

#include <algorithm>
#include <cmath>

namespace baton {

Links::Links(const HardwareRates& hardware, const Plan& plan)
    : plan_(plan),
      ranks_(plan.ranks()),
      node_ranks_(static_cast<int>(hardware.node_ranks(ranks_))),
      node_(hardware.node),
      network_(hardware.network) {
  if (!hardware.is_gpu) network_.bandwidth /= node_ranks_;
}

Route Links::route(double network_share, double latency) const {
  return {network_share < 1 ? (1 - network_share) / node_.bandwidth : 0,
          network_share > 0 ? network_share / network_.bandwidth : 0, latency};
}

bool Links::share_a_node(int replica, int other) const {
  return plan_.rank_at({.replica = replica}) / node_ranks_ == plan_.rank_at({.replica = other}) / node_ranks_;
}

Route Links::tensor() const { return plan_.tensor_size == 1 ? Route{} : route(0, node_.latency); }

Route Links::between_stages(int from, int to) const {
  if (from == to) return {};
  const auto node_of = [&](int stage) { return plan_.rank_at({.stage = stage}) / node_ranks_; };
  // Unless pipelines and nodes line up, some pipeline crosses the network here, and the others wait for it.
  const int pipeline = plan_.stages * plan_.sequence_size * plan_.tensor_size;
  const bool line_up = ranks_ == pipeline || ranks_ == node_ranks_ || node_ranks_ % pipeline == 0 ||
                       pipeline % node_ranks_ == 0;
  return line_up && node_of(from) == node_of(to) ? route(0, node_.latency) : route(1, network_.latency);
}

Route Links::all_to_all(int replicas) const {
  if (replicas == 1) return {};
  int near = 1;
  while (near < replicas && share_a_node(0, near)) ++near;
  const int far = replicas - near;
  return route(static_cast<double>(far) / (replicas - 1), far > 0 ? network_.latency : node_.latency);
}

// The routes are for each byte of the other ranks' shards, which is the least that a rank can send.
Links::ReplicaRoutes Links::routes_of(const ReductionSchedule& schedule, int rank, int stride) const {
  ReplicaRoutes routes;
  for (const ReductionSchedule::Level& level : schedule.levels(rank)) {
    const auto& own = *std::ranges::find(level, rank, &ReductionSchedule::Member::rank);
    const auto near = std::ranges::count_if(level, [&](const ReductionSchedule::Member& member) {
      return share_a_node(rank * stride, member.rank * stride);
    });
    const auto peers = static_cast<double>(level.size() - 1);
    const auto far = static_cast<double>(std::ssize(level) - near);
    const Route step = route(far / peers, far > 0 ? network_.latency : node_.latency);
    const double share = peers * static_cast<double>(own.shards.size()) / (schedule.ranks() - 1);
    const double sums = static_cast<double>(schedule.partial_sums(own.block)) /
                        static_cast<double>(plan_.rounds.reductions());
    routes.reduce_scatter.add(step, share * sums);
    routes.all_gather.add(step, share);
  }
  return routes;
}

Links::ReplicaRoutes Links::data_parallel(int stride) const {
  if (plan_.replicas == stride) return {};
  const ReductionSchedule schedule(plan_, stride, node_ranks_);
  const int ranks = schedule.ranks();
  return std::ranges::max({routes_of(schedule, 0, stride), routes_of(schedule, ranks / 2, stride),
                           routes_of(schedule, ranks - 1, stride)},
                          {}, [](const ReplicaRoutes& routes) {
                            return routes.reduce_scatter.node + routes.reduce_scatter.network;
                          });
}

double Links::small_all_reduce_seconds() const {
  return std::log2(node_ranks_) * node_.latency +
         std::log2(static_cast<double>(ranks_) / node_ranks_) * network_.latency;
}

}  // namespace baton
