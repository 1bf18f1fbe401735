// Lays the traffic of a step onto nodes. It follows each rank's messages to their peers, by the same schedule
// that the engine runs, and adds them up by whether they leave the node.

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "engine/plan/reduction_schedule.h"
#include "engine/plan/traffic.h"

namespace baton {
namespace {

using Kind = int64_t StepTraffic::*;

// The collectives of one kind that a stage takes part in during a step, each counted at its whole size.
struct Volume {
  int64_t bytes = 0;
  int64_t count = 0;

  void add(int64_t times, int64_t each) {
    bytes += times * each;
    count += times;
  }
};

// What the replicas of one stage exchange for the dense buckets, or for the experts'.
struct ReplicaVolumes {
  Volume reduced;  // In each of the step's reductions.
  Volume summed;   // All-gathered gradients.
  Volume weights;  // All-gathered weights.
};

struct StageVolumes {
  std::array<ReplicaVolumes, 2> replicas;  // By whether the buckets are experts'.
  std::map<int, Volume> pipeline;          // By the stage that it goes to, like the next.
  std::map<int, Volume> tied;
  Volume tensor;
  Volume experts;
  Volume sequence;
  Volume muon_to_replicas;
  Volume muon_to_tensor_ranks;
  int64_t offloaded = 0;
};

void add_bucket(const Config& config, const Plan& plan, const BucketSize& bucket,
                const std::vector<int>& stage_of, const std::vector<int64_t>& gathers,
                std::vector<StageVolumes>& stages) {
  const int64_t weight_bytes = bucket.value_bytes(bucket.elements, config.precision);
  std::set<int> holders;
  for (const int layer : bucket.layers) holders.insert(stage_of[layer]);
  for (const int layer : bucket.layers) {
    StageVolumes& stage = stages[stage_of[layer]];
    ReplicaVolumes& replicas = stage.replicas[bucket.per_expert];
    if (bucket.has_sharded_weights(plan)) replicas.weights.add(gathers[layer], weight_bytes);
    if (!bucket.trains()) continue;
    replicas.reduced.add(1, 4 * bucket.elements);
    for (const int other : holders) {
      if (other != stage_of[layer]) stage.tied[other].add(1, 4 * bucket.shard(plan));
    }
  }
  if (!bucket.trains() || bucket.has_sharded_weights(plan)) return;
  for (const int stage : holders) {
    ReplicaVolumes& replicas = stages[stage].replicas[bucket.per_expert];
    bucket.is_sharded(plan) ? replicas.weights.add(1, weight_bytes)
                            : replicas.summed.add(1, 4 * bucket.elements);
  }
}

std::vector<StageVolumes> stage_volumes(const Config& config, const ModelSizes& model, const Plan& plan) {
  const std::vector<int> stage_of = stages_of_layers(plan);
  const int64_t slots = plan.rounds.slots();
  std::vector<StageVolumes> stages(plan.stages);
  for (size_t layer = 0; layer < model.specs.size(); ++layer) {
    const LayerSpec& spec = model.specs[layer];
    StageVolumes& stage = stages[stage_of[layer]];
    const auto add_passes = [&, passes = passes_in_step(spec, plan)](Volume& volume,
                                                                     const LayerTraffic& both) {
      volume.bytes += passes * traffic_of_pass(spec, both).bytes;
      volume.count += passes * traffic_of_pass(spec, both).exchanges;
    };
    add_passes(stage.tensor, spec.tensor_traffic);
    add_passes(stage.experts, spec.expert_traffic);
    add_passes(stage.sequence, spec.sequence_traffic);
    const ParameterTraffic parameters(config, model, plan, layer);
    if (parameters.muon_to_replicas > 0) stage.muon_to_replicas.add(1, parameters.muon_to_replicas);
    if (parameters.muon_to_tensor_ranks > 0)
      stage.muon_to_tensor_ranks.add(1, parameters.muon_to_tensor_ranks);
    stage.offloaded += parameters.offloaded;

    if (layer + 1 == model.specs.size() || stage_of[layer + 1] == stage_of[layer]) continue;
    stage.pipeline[stage_of[layer + 1]].add(slots, spec.memory.output);
    if (!spec.frozen) stages[stage_of[layer + 1]].pipeline[stage_of[layer]].add(slots, spec.memory.output);
  }
  const std::vector<int64_t> gathers = weight_gathers(model, plan);
  for (const BucketSize& bucket : model.buckets) add_bucket(config, plan, bucket, stage_of, gathers, stages);
  return stages;
}

class Counter {
 public:
  Counter(const Plan& plan, int ranks_per_node, std::vector<StageVolumes> stages)
      : plan_(plan), ranks_per_node_(ranks_per_node), stages_(std::move(stages)), ranks_(plan.ranks()) {}

  std::vector<RankTraffic> count() && {
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) count_model_parallel(plan_.coordinate_of(rank));
    count_data_parallel(/*experts=*/false);
    count_data_parallel(/*experts=*/true);
    return std::move(ranks_);
  }

 private:
  // Sends each message of `volume` this many `times`, with a `share` of its bytes.
  void send(const MeshCoordinate& from, const MeshCoordinate& to, Kind kind, const Volume& volume,
            double share = 1, int64_t times = 1) {
    const int sender = plan_.rank_at(from), receiver = plan_.rank_at(to);
    if (sender == receiver) return;
    const bool stays = sender / ranks_per_node_ == receiver / ranks_per_node_;
    LinkTraffic& link = stays ? ranks_[sender].inside : ranks_[sender].network;
    link.bytes.*kind += times * std::llround(share * static_cast<double>(volume.bytes));
    link.messages.*kind += times * volume.count;
  }

  // Divides `volume` evenly among the other ranks of a group of consecutive replicas. Those on the sender's
  // node are its neighbours, and any one of the others stands for them all.
  void spread(const MeshCoordinate& from, int size, Kind kind, const Volume& volume) {
    if (size == 1 || volume.count == 0) return;
    const auto peer = [&](int replica) { return MeshCoordinate{replica, from.stage, from.tensor}; };
    const auto node_of = [&](int replica) { return plan_.rank_at(peer(replica)) / ranks_per_node_; };
    const int first = from.replica - from.replica % size;
    const auto near =
        std::ranges::equal_range(std::views::iota(first, first + size), node_of(from.replica), {}, node_of);
    const int begin = near.front(), end = near.back() + 1;
    const double share = 1.0 / (size - 1);
    send(from, peer(from.replica == begin ? end - 1 : begin), kind, volume, share, end - begin - 1);
    send(from, peer(begin > first ? first : first + size - 1), kind, volume, share, size - (end - begin));
  }

  void count_model_parallel(const MeshCoordinate& at) {
    const StageVolumes& stage = stages_[at.stage];
    for (const auto& [other, volume] : stage.pipeline)
      send(at, {at.replica, other, at.tensor}, &StepTraffic::pipeline, volume);
    for (const auto& [other, volume] : stage.tied)
      send(at, {at.replica, other, at.tensor}, &StepTraffic::gradients, volume);
    for (int other = 0; plan_.tensor_size > 1 && other < plan_.tensor_size; ++other) {
      const double share = 1.0 / (plan_.tensor_size - 1);
      send(at, {at.replica, at.stage, other}, &StepTraffic::tensor, stage.tensor, share);
      send(at, {at.replica, at.stage, other}, &StepTraffic::muon, stage.muon_to_tensor_ranks, share);
    }
    spread(at, plan_.expert_size, &StepTraffic::experts, stage.experts);
    spread(at, plan_.sequence_size, &StepTraffic::sequence, stage.sequence);
    spread(at, plan_.replicas, &StepTraffic::muon, stage.muon_to_replicas);
    ranks_[plan_.rank_at(at)].inside.bytes.offload = stage.offloaded;
  }

  void count_data_parallel(bool experts) {
    const int stride = experts ? plan_.expert_size : 1;
    const ReductionSchedule schedule(plan_, stride, ranks_per_node_);
    std::map<std::pair<int64_t, int64_t>, int64_t> partial_sums;  // By block.
    for (int replica = 0; replica < plan_.replicas; ++replica) {
      const int rank = replica / stride;
      for (const ReductionSchedule::Level& level : schedule.levels(rank)) {
        const auto& own = *std::ranges::find(level, rank, &ReductionSchedule::Member::rank);
        const double share = static_cast<double>(own.shards.size()) / schedule.ranks();
        int64_t& sums = partial_sums[{own.block.begin, own.block.end}];
        if (sums == 0) sums = schedule.partial_sums(own.block);
        for (const ReductionSchedule::Member& member : level)
          send_to_replica(replica, member.rank * stride + replica % stride, experts, share, sums);
      }
    }
  }

  void send_to_replica(int sender, int receiver, bool experts, double share, int64_t partial_sums) {
    for (int stage = 0; stage < plan_.stages; ++stage) {
      const ReplicaVolumes& volumes = stages_[stage].replicas[experts];
      for (int tensor = 0; tensor < plan_.tensor_size; ++tensor) {
        const MeshCoordinate from{sender, stage, tensor}, to{receiver, stage, tensor};
        send(from, to, &StepTraffic::gradients, volumes.reduced, share, partial_sums);
        send(from, to, &StepTraffic::gradients, volumes.summed, share);
        send(from, to, &StepTraffic::weights, volumes.weights, share);
      }
    }
  }

  const Plan& plan_;
  int ranks_per_node_;
  std::vector<StageVolumes> stages_;
  std::vector<RankTraffic> ranks_;
};

}  // namespace

std::vector<RankTraffic> predict_rank_traffic(const Config& config, const ModelSizes& model, const Plan& plan,
                                              int ranks_per_node) {
  return Counter(plan, ranks_per_node, stage_volumes(config, model, plan)).count();
}

int64_t network_bytes(std::span<const RankTraffic> ranks, int ranks_per_node) {
  std::vector<int64_t> nodes((ranks.size() + ranks_per_node - 1) / ranks_per_node);
  for (size_t rank = 0; rank < ranks.size(); ++rank)
    nodes[rank / ranks_per_node] += ranks[rank].network.bytes.total();
  return std::ranges::max(nodes);
}

}  // namespace baton
