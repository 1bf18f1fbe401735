// The JSON forms of the reports.

#include <nlohmann/json.hpp>

#include "configs/layout.h"
#include "configs/names.h"
#include "engine/plan/memory.h"
#include "engine/plan/report.h"
#include "engine/plan/timing.h"
#include "engine/plan/traffic.h"
#include "engine/schedule/generators.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

// What a plan and a layout that the search found have in common.
Json choices(const Config& config, int64_t ranks, double bubble_fraction, int64_t peak_bytes) {
  Json json;
  json["stages"] = config.pipeline.stages;
  json["replicas"] = ranks / replica_ranks(config);
  json["tensor_parallel_size"] = config.tensor_parallel_size;
  json["expert_parallel_size"] = config.expert_parallel_size;
  json["schedule"] = name_of(config.pipeline.schedule);
  json["chunks"] = chunks_per_rank(config.pipeline);
  json["partition_method"] = name_of(config.pipeline.partition.method);
  json["recompute"] = name_of(config.recompute.mode);
  json["recompute_interval"] = config.recompute.interval;
  json["zero_stage"] = config.zero_stage;
  json["offload_optimizer"] = config.offload_optimizer;
  json["train_batch_size"] = config.batch.global;
  json["micro_batch_size"] = config.batch.micro;
  json["gradient_groups"] = config.batch.gradient_groups;
  json["bubble_fraction"] = bubble_fraction;
  json["peak_bytes"] = peak_bytes;
  return json;
}

Json layout_json(const Layout& layout, int64_t ranks) {
  Json json = choices(layout.config, ranks, layout.bubble_fraction, layout.peak_bytes);
  json["step_seconds"] = layout.step_seconds;
  json["set"] = layout.overrides;
  json["changes_bits"] = !layout.changes_bits.empty();
  return json;
}

std::string dump(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

}  // namespace

std::string plan_json(const Config& config, std::span<const LayerSpec> specs, const Plan& plan) {
  const ModelSizes model(config, specs);
  const int ranks = plan.tensor_size * plan.stages * plan.replicas;
  Config chosen = config;
  chosen.pipeline.schedule = plan.schedule_kind;
  Json json = choices(chosen, ranks, plan.bubble_fraction, plan.peak_bytes());
  json["step_seconds"] = step_seconds(config, model, plan);
  json["parameters"] = plan.parameters;
  json["trained_parameters"] = distinct_parameters(specs, Role::Trained);
  json["micro_batches"] = plan.schedule.micro_batches;
  json["partition"] = plan.units_by_chunk();

  const std::vector<double> shares = cost_shares(specs, plan);
  const std::vector<int64_t> host = predict_host_memory(config, model, plan);
  const std::vector<StepTraffic> traffic = predict_traffic(config, model, plan);
  for (int rank = 0; rank < ranks; ++rank) {
    const auto [replica, stage, tensor] = plan.coordinate_of(rank);
    const RankMemory& memory = plan.memory[stage];
    Json& entry = json["ranks"].emplace_back();
    entry["rank"] = rank;
    entry["stage"] = stage;
    entry["replica"] = replica;
    entry["tensor_rank"] = tensor;
    entry["layers"] = describe_chunks(specs, plan, stage);
    entry["cost_share"] = shares[stage];
    entry["peak_bytes"] = memory.peak();
    entry["weights"] = memory.weights;
    entry["gradients"] = memory.gradients;
    entry["optimizer"] = memory.optimizer;
    entry["activations"] = memory.activations;
    entry["buffers"] = memory.buffers;
    entry["host_bytes"] = host[stage];
    for (const auto& [name, member] : kTrafficKinds) entry["sent_bytes"][name] = traffic[stage].*member;
  }
  return dump(json);
}

std::string search_json(const SearchResult& result) {
  Json json;
  json["fits"] = !result.ranked.empty();
  json["device_memory"] = result.device_memory;
  json["layouts"] = Json::array();
  for (const Layout& layout : result.ranked) json["layouts"].push_back(layout_json(layout, result.ranks));
  if (result.closest) {
    json["closest"] = layout_json(*result.closest, result.ranks);
    json["excess_bytes"] = result.closest->peak_bytes - result.device_memory;
  }
  return dump(json);
}

}  // namespace baton
