#pragma once

// How long a plan's messages take, given which of its ranks share a node. A few ranks stand for all,
// because a search asks this of thousands of layouts. It reads only what `outline_plan` fills in.

#include "engine/plan/hardware_rates.h"
#include "engine/plan/reduction_schedule.h"

namespace baton {

// What one rank's part in a collective costs.
struct Route {
  double node = 0;     // Seconds for each byte that it sends, of those bytes that stay on the node.
  double network = 0;  // The same for those that leave it.
  double latency = 0;

  // Follows it with a further exchange, of this share of the bytes.
  void add(const Route& next, double share) {
    node += share * next.node;
    network += share * next.network;
    latency += next.latency;
  }

  double seconds(const LayerTraffic& traffic) const {
    return static_cast<double>(traffic.bytes) * (node + network) +
           static_cast<double>(traffic.exchanges) * latency;
  }
};

class Links {
 public:
  // The plan must outlive it.
  Links(const HardwareRates& hardware, const Plan& plan);

  Route tensor() const;
  Route between_stages(int from, int to) const;

  // Among this many consecutive replicas, each of which sends to all others.
  Route all_to_all(int replicas) const;

  // Among every `stride`-th replica, by the engine's `ReductionSchedule`. A reduce-scatter sends more than an
  // all-gather where a node's terms make several partial sums.
  struct ReplicaRoutes {
    Route reduce_scatter;
    Route all_gather;
  };
  ReplicaRoutes data_parallel(int stride) const;

  // An all-reduce of a few numbers over the whole job.
  double small_all_reduce_seconds() const;

 private:
  bool share_a_node(int replica, int other) const;
  ReplicaRoutes routes_of(const ReductionSchedule& schedule, int rank, int stride) const;
  Route route(double network_share, double latency) const;

  const Plan& plan_;
  int ranks_;
  int node_ranks_;
  LinkRates node_;
  LinkRates network_;  // One rank's share.
};

}  // namespace baton
