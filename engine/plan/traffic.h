#pragma once

// Predicts the bytes that each rank sends in one step, for each kind of parallelism.

#include <utility>
#include <vector>

#include "engine/plan/model_sizes.h"

namespace baton {

// What a rank sends for the parameters of one layer. Reads only what `outline_plan` fills in.
struct ParameterTraffic {
  ParameterTraffic(const Config& config, const ModelSizes& model, const Plan& plan, size_t layer);

  int64_t per_reduction = 0;  // Gradients, to the replicas that sum them, in each of the step's reductions.
  int64_t per_pass = 0;       // Under ZeRO 3, weights, for a forward or an input-gradient pass.
  int64_t per_step = 0;       // The new weights; without ZeRO, the summed gradients.
  int64_t offloaded = 0;      // To the host's memory and back, once a step.

  // Pieces of Muon's matrices, to the ranks that orthogonalize them and back.
  int64_t muon_to_replicas = 0;
  int64_t muon_to_tensor_ranks = 0;

  // What its optimizer does besides.
  int64_t touched_bytes = 0;
  double muon_operations = 0;
};

// The part of a layer's tensor-parallel or expert-parallel traffic that one pass causes. The forward and the
// backward pass each cause half, and a recomputation repeats the forward half. A frozen layer has no backward
// pass, so all of its traffic is the forward pass's.
LayerTraffic traffic_of_pass(const LayerSpec& spec, const LayerTraffic& both);

// How many of a replica's micro-batches are recomputed in a step.
int64_t recomputed_slots(const Plan& plan);

// How many passes a layer makes in a step, with its recomputations.
int64_t passes_in_step(const LayerSpec& spec, const Plan& plan);

// By layer, how often a step all-gathers its weights if ZeRO 3 has sharded them.
std::vector<int64_t> weight_gathers(const ModelSizes& model, const Plan& plan);

// What a rank sends in one step.
struct StepTraffic {
  int64_t pipeline = 0;
  int64_t tensor = 0;
  int64_t experts = 0;
  int64_t gradients = 0;
  int64_t weights = 0;
  int64_t offload = 0;
  int64_t muon = 0;
  int64_t sequence = 0;

  int64_t total() const {
    return pipeline + tensor + experts + gradients + weights + offload + muon + sequence;
  }
};

inline constexpr std::pair<const char*, int64_t StepTraffic::*> kTrafficKinds[] = {
    {"pipeline", &StepTraffic::pipeline}, {"tensor", &StepTraffic::tensor},
    {"experts", &StepTraffic::experts},   {"gradients", &StepTraffic::gradients},
    {"weights", &StepTraffic::weights},   {"offload", &StepTraffic::offload},
    {"muon", &StepTraffic::muon},         {"sequence", &StepTraffic::sequence}};

// What a rank sends over one kind of link.
struct LinkTraffic {
  StepTraffic bytes;
  StepTraffic messages;
};

struct RankTraffic {
  LinkTraffic inside;   // To ranks on its own node, and to the host's memory.
  LinkTraffic network;  // To other nodes.

  StepTraffic bytes() const {
    StepTraffic sum;
    for (const auto& [name, kind] : kTrafficKinds) sum.*kind = inside.bytes.*kind + network.bytes.*kind;
    return sum;
  }
};

// By rank, where each node has `ranks_per_node` consecutive ranks. It takes the shards to be equal, the
// experts to be evenly loaded, and every slot to be filled.
std::vector<RankTraffic> predict_rank_traffic(const Config& config, const ModelSizes& model, const Plan& plan,
                                              int ranks_per_node);

// What the busiest node sends to the others in a step.
int64_t network_bytes(std::span<const RankTraffic> ranks, int ranks_per_node);

}  // namespace baton
