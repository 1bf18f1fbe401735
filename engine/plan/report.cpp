#include "engine/plan/report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "base/units.h"
#include "base/wording.h"
#include "configs/lora.h"
#include "configs/names.h"
#include "engine/plan/drawing.h"
#include "engine/plan/memory.h"
#include "engine/plan/report_format.h"
#include "engine/plan/step_time.h"
#include "engine/plan/table.h"
#include "engine/plan/timing.h"
#include "engine/plan/traffic.h"

namespace baton {
namespace {

// Consecutive whole blocks are written as a range. Any other layer, and half of a block, is called by its
// name.
std::string describe_layers(std::span<const LayerSpec> specs, const LayerRange& range) {
  const auto in_whole_block = [&](int layer) {
    const int64_t block = specs[layer].block;
    return block >= 0 && (range.begin == 0 || specs[range.begin - 1].block != block) &&
           (range.end == std::ssize(specs) || specs[range.end].block != block);
  };
  std::vector<std::string> parts;
  for (int begin = range.begin, end = begin; begin < range.end; begin = end) {
    while (end < range.end && in_whole_block(end) == in_whole_block(begin)) ++end;
    const LayerSpec& first = specs[begin];
    const LayerSpec& last = specs[end - 1];
    if (in_whole_block(begin)) {
      parts.push_back(first.block == last.block ? fmt::format("block {}", first.block)
                                                : fmt::format("blocks {}-{}", first.block, last.block));
    } else {
      parts.push_back(end - begin == 1 ? first.name
                                       : first.name + (end - begin == 2 ? ", " : " to ") + last.name);
    }
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string summary(const Config& config, std::span<const LayerSpec> specs, const Plan& plan) {
  std::vector<std::string> sharded;
  if (plan.shards_optimizer) sharded.emplace_back("optimizer state");
  if (plan.shards_gradients) sharded.emplace_back("gradients");
  if (plan.shards_weights) sharded.emplace_back("weights");
  const MoeConfig& moe = config.model.moe;
  const std::string experts =
      moe.num_experts == 1 ? ""
                           : fmt::format("Experts    {} in a layer, {} on each replica, {} for each token\n",
                                         moe.num_experts, moe.num_experts / plan.expert_size, moe.top_k);
  const std::string sequences =
      plan.sequence_size == 1
          ? ""
          : fmt::format("Sequence   {} replicas divide each sample, and have {} each\n", plan.sequence_size,
                        plural(config.model.seq_length / plan.sequence_size, "position"));
  return fmt::format(
      "Model      {} in {}, {}\n{}"
      "Layout     {} = {}\n{}"
      "Batch      {} = {} of {}, in {}\n"
      "Recompute  {}\n"
      "ZeRO       stage {}, sharding {}\n{}",
      plural(plan.parameters, "parameter"), plural(std::ssize(specs), "unit"), name_of(config.precision),
      config.model.lora.enabled() ? fmt::format("LoRA       {}\n", describe_lora(config, specs)) : "",
      describe_ranks(plan), plural(plan.ranks(), "rank"), sequences + experts,
      plural(config.batch.global, "sample"), plural(config.batch.micro_batches(), "micro-batch"),
      config.batch.micro, plural(config.batch.gradient_groups, "gradient group"),
      describe_recompute(config.recompute), config.zero_stage,
      sharded.empty() ? "nothing" : listed(sharded, "and"),
      plan.offloads_optimizer ? "Offload    optimizer state to host memory, if the ranks are on GPUs\n" : "");
}

std::string partition_table(const Config& config, std::span<const LayerSpec> specs, const Plan& plan) {
  constexpr auto kRow = "  {:>5}  {:>6}  {:>5}  {}\n";
  std::string text = fmt::format("Partition: {}\n", name_of(config.pipeline.partition.method));
  text += fmt::format(kRow, "stage", "cost", "units", "layers");
  const std::vector<double> shares = cost_shares(specs, plan);
  for (int stage = 0; stage < plan.stages; ++stage) {
    for (bool first = true; const int chunk : plan.chunks_of(stage)) {
      const LayerRange& layers = plan.chunks[chunk];
      text += fmt::format(kRow, first ? std::to_string(stage) : "",
                          first ? fmt::format("{:.1f}%", 100 * shares[stage]) : "", layers.end - layers.begin,
                          describe_layers(specs, layers));
      first = false;
    }
  }
  return text;
}

Table table_of_stages(const Plan& plan) {
  std::vector<int> stages(plan.stages);
  std::iota(stages.begin(), stages.end(), 0);
  Table table;
  table.add("stage", stages, [](int stage) { return std::to_string(stage); });
  return table;
}

std::string memory_table(const Config& config, const ModelSizes& model, const Plan& plan) {
  Table table = table_of_stages(plan);
  table.add("weights", plan.memory, bytes_in(&RankMemory::weights));
  table.add("gradients", plan.memory, bytes_in(&RankMemory::gradients));
  table.add("optimizer", plan.memory, bytes_in(&RankMemory::optimizer));
  table.add("activations", plan.memory, bytes_in(&RankMemory::activations));
  table.add("buffers", plan.memory, bytes_in(&RankMemory::buffers));
  table.add("peak", plan.memory, bytes_in(&RankMemory::peak));
  table.add("+ host", predict_host_memory(config, model, plan), format_bytes, format_bytes(0));
  const int stage_ranks = plan.tensor_size * plan.sequence_size;
  const std::string place = stage_ranks > 1 ? fmt::format("r / {}", stage_ranks) : "r";
  const bool repeats = plan.replicas > 1 || plan.tensor_size > 1;
  return fmt::format("Tensor memory of a rank at its peak{}\n{}",
                     repeats ? fmt::format(" (rank r is stage {} mod {})", place, plan.stages) : "",
                     table.text());
}

// Shows the rank of each stage that sends the most.
std::string traffic_table(const Plan& plan, std::span<const RankTraffic> ranks) {
  std::vector<StepTraffic> traffic(plan.stages);
  for (int rank = 0; rank < plan.ranks(); ++rank) {
    StepTraffic& most = traffic[plan.coordinate_of(rank).stage];
    most = std::ranges::max(most, ranks[rank].bytes(), {}, &StepTraffic::total);
  }
  Table table = table_of_stages(plan);
  for (const auto& [name, member] : kTrafficKinds)
    table.add(name, traffic, bytes_in(member), format_bytes(0));
  if (table.columns() == 1) return "";
  return "\nSent by a rank in a step\n" + table.text();
}

// The causes that take at least half a percent, largest first.
std::string describe_causes(const StepTime& step) {
  std::multimap<double, std::string_view, std::greater<>> causes;
  for (size_t i = 0; i < kCauseNames.size(); ++i)
    causes.emplace(step.busiest_stage.by_cause[i], kCauseNames[i]);
  std::string text;
  for (const auto& [seconds, name] : causes) {
    if (seconds < 0.005 * step.seconds) break;
    text += fmt::format("  {:<9}{:>3.0f}% {}\n", text.empty() ? "Time" : "", 100 * seconds / step.seconds,
                        describe_cause(name));
  }
  return text;
}

std::string estimate(const Config& config, const ModelSizes& model, const Plan& plan,
                     const HardwareRates& hardware, int64_t node_bytes) {
  const int64_t ranks = plan.ranks();
  const StepTime step = estimate_step(config, model, plan, hardware);
  const double speed = tokens_per_second(config, step.seconds);
  const std::optional<double> run = run_seconds(config, step.seconds);
  std::string length = "unknown without train_steps";
  if (run) {
    length = fmt::format("{} for {}{}", describe_seconds(*run), plural(config.train_steps, "step"),
                         config.freeze.alpha > 0 ? ", or less as more layers freeze" : "");
  }
  return fmt::format(
      "\nAn estimate, not a measurement, for {}\n"
      "  Step     {}, limited by {}\n"
      "  Speed    {} tokens/s{}\n"
      "  Run      {}\n"
      "  Network  {} from the busiest node in a step\n{}",
      describe_hardware(config, hardware, ranks), describe_seconds(step.seconds),
      describe_cause(step.limit()), describe_speed(speed),
      ranks > 1 ? fmt::format(", or {} for each rank", describe_speed(speed / static_cast<double>(ranks)))
                : "",
      length, format_bytes(node_bytes), describe_causes(step));
}

}  // namespace

std::string describe_lora(const Config& config, std::span<const LayerSpec> specs) {
  const LoraConfig& lora = config.model.lora;
  const int64_t trained = distinct_parameters(specs, Role::Trained);
  return fmt::format(
      "rank {} on {}; {} parameters train ({:.2g}%); base in {}", lora.r,
      plural(std::ssize(LoraModules(config.model).adapted), "module"), format_count(trained),
      100 * static_cast<double>(trained) / static_cast<double>(distinct_parameters(specs)),
      lora.base_dtype == BaseDtype::Auto ? name_of(config.precision) : name_of(lora.base_dtype));
}

std::string describe_ranks(const Plan& plan) {
  return fmt::format("{}{} x {}", plan.tensor_size > 1 ? plural(plan.tensor_size, "tensor rank") + " x " : "",
                     plural(plan.stages, "stage"), plural(plan.replicas, "replica"));
}

std::string describe_chunks(std::span<const LayerSpec> specs, const Plan& plan, int stage) {
  std::string text;
  for (const int chunk : plan.chunks_of(stage)) {
    text += (text.empty() ? "" : " | ") + describe_layers(specs, plan.chunks[chunk]);
  }
  return text;
}

std::string describe_plan(const Config& config, std::span<const LayerSpec> specs, const Plan& plan,
                          const HardwareRates& hardware) {
  const ModelSizes model(config, specs);
  const auto ranks_per_node = static_cast<int>(hardware.node_ranks(plan.ranks()));
  const std::vector<RankTraffic> traffic = predict_rank_traffic(config, model, plan, ranks_per_node);
  return fmt::format(
      "{}\n{}\nSchedule: {}{}, {} on each replica\n{}Bubble: {:.1f}% of the step is idle\n\n{}{}{}",
      summary(config, specs, plan), partition_table(config, specs, plan),
      describe_schedule(plan.schedule_kind, config.pipeline.chunks),
      config.pipeline.schedule == ScheduleKind::Auto ? ", chosen by auto" : "",
      plural(plan.schedule.micro_batches, "micro-batch"),
      draw_timeline(plan.schedule, compute_timeline(specs, plan)), 100 * plan.bubble_fraction,
      memory_table(config, model, plan), traffic_table(plan, traffic),
      estimate(config, model, plan, hardware, network_bytes(traffic, ranks_per_node)));
}

}  // namespace baton
