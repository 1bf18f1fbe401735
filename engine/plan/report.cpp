#include "engine/plan/report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/units.h"
#include "base/wording.h"
#include "configs/lora.h"
#include "configs/names.h"
#include "engine/plan/drawing.h"
#include "engine/plan/memory.h"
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

std::string describe_recompute(const RecomputeConfig& recompute) {
  const bool plain = recompute.mode == Recompute::Never || recompute.interval == 1;
  return plain ? std::string(name_of(recompute.mode))
               : fmt::format("{} ({})", name_of(recompute.mode), recompute.interval);
}

std::string describe_schedule(ScheduleKind kind, int64_t chunks) {
  return kind == ScheduleKind::Interleaved ? fmt::format("{} ({})", name_of(kind), chunks)
                                           : std::string(name_of(kind));
}

std::string describe_seconds(double seconds) {
  return seconds < 1 ? fmt::format("{:.3g} ms", 1000 * seconds) : fmt::format("{:.2f} s", seconds);
}

std::string describe_rates(const Config& config) {
  const HardwareRates rates = assumed_rates(config);
  return fmt::format("{:g} TFLOP/s a rank, {:g} GB/s between ranks and {:g} GB/s within a layer",
                     rates.operations / 1e12, rates.link_bytes / 1e9, rates.node_bytes / 1e9);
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
  return fmt::format(
      "Model      {} in {}, {}\n{}"
      "Layout     {} = {}\n{}"
      "Batch      {} = {} of {}, in {}\n"
      "Recompute  {}\n"
      "ZeRO       stage {}, sharding {}\n{}",
      plural(plan.parameters, "parameter"), plural(std::ssize(specs), "unit"), name_of(config.precision),
      config.model.lora.enabled() ? fmt::format("LoRA       {}\n", describe_lora(config, specs)) : "",
      describe_ranks(plan), plural(int64_t{plan.tensor_size} * plan.stages * plan.replicas, "rank"), experts,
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

template <typename Member>
auto bytes_in(Member member) {
  return [member](const auto& row) { return format_bytes(std::invoke(member, row)); };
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
  const std::string place = plan.tensor_size > 1 ? fmt::format("r / {}", plan.tensor_size) : "r";
  const bool repeats = plan.replicas > 1 || plan.tensor_size > 1;
  return fmt::format("Tensor memory of a rank at its peak{}\n{}",
                     repeats ? fmt::format(" (rank r is stage {} mod {})", place, plan.stages) : "",
                     table.text());
}

std::string traffic_table(const Config& config, const ModelSizes& model, const Plan& plan) {
  const std::vector<StepTraffic> traffic = predict_traffic(config, model, plan);
  Table table = table_of_stages(plan);
  for (const auto& [name, member] : kTrafficKinds)
    table.add(name, traffic, bytes_in(member), format_bytes(0));
  if (table.columns() == 1) return "";
  return fmt::format("\nSent by a rank in a step\n{}A step takes {} at {}.\n", table.text(),
                     describe_seconds(step_seconds(config, model, plan)), describe_rates(config));
}

std::string layout_table(std::span<const Layout> layouts) {
  Table table;
  const auto add = [&](const char* title, const auto& cell, const std::optional<std::string>& usual = {},
                       Table::Align align = Table::Align::Right) {
    table.add(
        title, layouts, [&](const Layout& layout) { return fmt::to_string(cell(layout.config)); }, usual,
        align);
  };
  constexpr auto kLeft = Table::Align::Left;
  table.add("step", layouts, [](const Layout& layout) { return describe_seconds(layout.step_seconds); });
  add("tensor", [](const Config& c) { return c.tensor_parallel_size; }, "1");
  add("stages", [](const Config& c) { return c.pipeline.stages; });
  add("expert", [](const Config& c) { return c.expert_parallel_size; }, "1");
  add(
      "schedule", [](const Config& c) { return describe_schedule(c.pipeline.schedule, c.pipeline.chunks); },
      {}, kLeft);
  add("partition", [](const Config& c) { return name_of(c.pipeline.partition.method); }, "cost", kLeft);
  add("recompute", [](const Config& c) { return describe_recompute(c.recompute); }, {}, kLeft);
  add("ZeRO", [](const Config& c) { return c.zero_stage; });
  add("offload", [](const Config& c) { return c.offload_optimizer ? "yes" : "no"; }, "no");
  add("micro", [](const Config& c) { return c.batch.micro; });
  table.add("bubble", layouts,
            [](const Layout& layout) { return fmt::format("{:.1f}%", 100 * layout.bubble_fraction); });
  table.add("peak", layouts, bytes_in(&Layout::peak_bytes));
  return table.text();
}

// On one line, to be pasted.
std::string flags(const Layout& layout) {
  std::string text = fmt::format("  --set {}\n", fmt::join(layout.overrides, " --set "));
  if (layout.changes_bits.empty()) return text + "These give the same bits as the config without them.\n";
  return text + fmt::format("These change the bits, by rounding, because they change {}.\n",
                            listed(layout.changes_bits, "and"));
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

std::string describe_plan(const Config& config, std::span<const LayerSpec> specs, const Plan& plan) {
  const ModelSizes model(config, specs);
  return fmt::format(
      "{}\n{}\nSchedule: {}{}, {} on each replica\n{}Bubble: {:.1f}% of the step is idle\n\n{}{}",
      summary(config, specs, plan), partition_table(config, specs, plan),
      describe_schedule(plan.schedule_kind, config.pipeline.chunks),
      config.pipeline.schedule == ScheduleKind::Auto ? ", chosen by auto" : "",
      plural(plan.schedule.micro_batches, "micro-batch"),
      draw_timeline(plan.schedule, compute_timeline(specs, plan)), 100 * plan.bubble_fraction,
      memory_table(config, model, plan), traffic_table(config, model, plan));
}

std::string describe_search(const SearchResult& result) {
  const std::string machine = plural(result.ranks, "rank") +
                              (result.device_memory > 0 ? " of " + format_bytes(result.device_memory) : "");
  if (result.ranked.empty()) {
    const Layout& closest = *result.closest;
    return fmt::format(
        "No layout fits {}. The closest needs {}, which is {} too much:\n{}\n{}"
        "Use more ranks, larger devices or a shorter model.seq_length.\n",
        machine, format_bytes(closest.peak_bytes), format_bytes(closest.peak_bytes - result.device_memory),
        layout_table({&closest, 1}), flags(closest));
  }
  const Config& best = result.ranked.front().config;
  return fmt::format(
      "The fastest layouts for a batch of {} on {}:\n{}"
      "Step times are simulated, at {}.\n\n"
      "For the first, add:\n{}",
      format_count(best.batch.global), machine, layout_table(result.ranked), describe_rates(best),
      flags(result.ranked.front()));
}

}  // namespace baton
