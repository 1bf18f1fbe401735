// The JSON forms of the reports.

#include <nlohmann/json.hpp>

#include "configs/layout.h"
#include "configs/names.h"
#include "engine/plan/memory.h"
#include "engine/plan/report.h"
#include "engine/plan/step_time.h"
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
  json["sequence_parallel_size"] = config.sequence_parallel_size;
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

void add_hardware(Json& json, const HardwareRates& hardware, int64_t ranks) {
  json["estimate"] = true;
  json["hardware"] = hardware.name;
  json["ranks_per_node"] = hardware.node_ranks(ranks);
}

void add_estimate(Json& json, const Config& config, double step_seconds, std::string_view limit,
                  int64_t network_bytes) {
  const std::optional<double> run = run_seconds(config, step_seconds);
  json["step_seconds"] = step_seconds;
  json["tokens_per_second"] = tokens_per_second(config, step_seconds);
  json["run_seconds"] = run ? Json(*run) : Json();
  json["network_bytes"] = network_bytes;
  json["limited_by"] = limit;
}

Json layout_json(const Layout& layout, int64_t ranks) {
  Json json = choices(layout.config, ranks, layout.bubble_fraction, layout.peak_bytes);
  add_estimate(json, layout.config, layout.step_seconds, layout.limit, layout.network_bytes);
  if (!layout.plain.empty()) json["plain"] = layout.plain;
  json["set"] = layout.overrides;
  json["changes_bits"] = !layout.changes_bits.empty();
  return json;
}

std::string dump(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

}  // namespace

std::string plan_json(const Config& config, std::span<const LayerSpec> specs, const Plan& plan,
                      const HardwareRates& hardware) {
  const ModelSizes model(config, specs);
  const int ranks = plan.ranks();
  Config chosen = config;
  chosen.pipeline.schedule = plan.schedule_kind;
  Json json = choices(chosen, ranks, plan.bubble_fraction, plan.peak_bytes());
  const StepTime step = estimate_step(config, model, plan, hardware);
  const auto ranks_per_node = static_cast<int>(hardware.node_ranks(ranks));
  const std::vector<RankTraffic> traffic = predict_rank_traffic(config, model, plan, ranks_per_node);
  add_hardware(json, hardware, ranks);
  add_estimate(json, config, step.seconds, step.limit(), network_bytes(traffic, ranks_per_node));
  for (size_t i = 0; i < kCauseNames.size(); ++i)
    json["seconds_by_cause"][kCauseNames[i]] = step.busiest_stage.by_cause[i];
  json["parameters"] = plan.parameters;
  json["trained_parameters"] = distinct_parameters(specs, Role::Trained);
  json["micro_batches"] = plan.schedule.micro_batches;
  json["partition"] = plan.units_by_chunk();

  const std::vector<double> shares = cost_shares(specs, plan);
  const std::vector<int64_t> host = predict_host_memory(config, model, plan);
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
    for (const auto& [name, member] : kTrafficKinds)
      entry["sent_bytes"][name] = traffic[rank].bytes().*member;
  }
  return dump(json);
}

std::string search_json(const SearchResult& result, const HardwareRates& hardware) {
  Json json;
  json["fits"] = !result.ranked.empty();
  json["device_memory"] = result.device_memory;
  json["usable_memory"] = usable_memory(result.device_memory);
  add_hardware(json, hardware, result.ranks);
  json["layouts"] = Json::array();
  json["too_large"] = Json::array();
  for (const Layout& layout : result.too_large)
    json["too_large"].push_back(layout_json(layout, result.ranks));
  for (const Layout& layout : result.ranked) json["layouts"].push_back(layout_json(layout, result.ranks));
  if (result.closest) {
    json["closest"] = layout_json(*result.closest, result.ranks);
    json["excess_bytes"] = result.closest->peak_bytes - usable_memory(result.device_memory);
  }
  return dump(json);
}

}  // namespace baton
