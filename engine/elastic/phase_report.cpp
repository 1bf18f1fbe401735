#include "engine/elastic/phase_report.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/units.h"
#include "configs/names.h"
#include "engine/elastic/rules.h"
#include "engine/plan/report.h"

namespace baton {
namespace {

struct PhaseRow {
  int64_t start = 1;  // Its first step, or its first epoch if that is the interval.
  Depths depths;
  Placement placement;
  double work = 0;  // As a share of the unfrozen model's.
};

bool counts_epochs(const Config& config) { return config.freeze.interval == 0; }

bool is_over_after(const Config& config, int64_t intervals) {
  if (counts_epochs(config))
    return config.train_epochs > 0 && static_cast<double>(intervals) >= config.train_epochs;
  const int64_t steps = config.train_steps > 0 ? config.train_steps : int64_t{1} << 62;
  return intervals > (steps - 1) / config.freeze.interval;
}

std::vector<PhaseRow> phase_rows(const Config& config, const Phases& phases) {
  const FreezeConfig& freeze = config.freeze;
  std::vector<PhaseRow> rows;
  Depths depths;
  for (std::optional<int64_t> intervals = 0; intervals && !is_over_after(config, *intervals);
       intervals = intervals_to_exceed(freeze, phases.blocks(), depths.frozen)) {
    // Only an interval of one epoch is sure to have filled the cache.
    depths = {scheduled_blocks(freeze, phases.blocks(), *intervals),
              freeze.cache && counts_epochs(config) ? cacheable_blocks(phases.specs(), depths.frozen) : 0};
    Placement placement = phases.place(depths);
    const double work = total_cost(placement.specs) / total_cost(phases.specs());
    rows.push_back(
        {*intervals * std::max<int64_t>(freeze.interval, 1) + 1, depths, std::move(placement), work});
  }
  return rows;
}

}  // namespace

std::string describe_frozen(int64_t frozen, int64_t blocks) {
  return fmt::format("the embedding and {} of {}", frozen, plural(blocks, "block"));
}

std::string describe_phases(const Config& config, const Phases& phases) {
  if (!config.freeze.enabled()) return {};
  constexpr auto kRow = "  {:>7}  {:>6}  {:>6}  {:>8}  {:<13}  {:>6}  {:>6}  {:>10}  {}\n";
  std::string text = "\nPhases of freezing";
  text +=
      config.freeze.rule == FreezeRule::GradientNorm ? ", at the earliest that the gradients allow\n" : "\n";
  text += fmt::format(kRow, counts_epochs(config) ? "epoch" : "step", "frozen", "stages", "replicas",
                      "schedule", "work", "bubble", "peak", "units");
  for (const auto& [start, depths, placement, work] : phase_rows(config, phases)) {
    const Plan& plan = placement.plan;
    text +=
        fmt::format(kRow, start, depths.frozen, plan.stages, plan.replicas, name_of(plan.schedule_kind),
                    fmt::format("{:.1f}%", 100 * work), fmt::format("{:.1f}%", 100 * plan.bubble_fraction),
                    format_bytes(plan.peak_bytes()), fmt::join(plan.units_by_chunk(), " "));
  }
  if (config.freeze.cache) {
    text +=
        fmt::format("The activation cache takes {} a sample, in the host's memory and then on its disk.\n",
                    format_bytes(cached_sample_bytes(config, phases.specs())));
  }
  return text;
}

std::string add_phases_json(const std::string& object, const Config& config, const Phases& phases) {
  if (!config.freeze.enabled()) return object;
  auto json = nlohmann::ordered_json::parse(object);
  json["cache_bytes_per_sample"] = config.freeze.cache ? cached_sample_bytes(config, phases.specs()) : 0;
  for (const auto& [start, depths, placement, work] : phase_rows(config, phases)) {
    const Plan& plan = placement.plan;
    auto& entry = json["phases"].emplace_back();
    entry[counts_epochs(config) ? "first_epoch" : "first_step"] = start;
    entry["frozen_layers"] = depths.frozen;
    entry["cached_layers"] = depths.cached;
    entry["stages"] = plan.stages;
    entry["replicas"] = plan.replicas;
    entry["schedule"] = name_of(plan.schedule_kind);
    entry["partition"] = plan.units_by_chunk();
    for (int stage = 0; stage < plan.stages; ++stage)
      entry["layers"].push_back(describe_chunks(placement.specs, plan, stage));
    entry["work_share"] = work;
    entry["bubble_fraction"] = plan.bubble_fraction;
    entry["peak_bytes"] = plan.peak_bytes();
  }
  return json.dump(2) + "\n";
}

}  // namespace baton
