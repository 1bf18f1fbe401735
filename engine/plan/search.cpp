#include "engine/plan/search.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>

#include "configs/names.h"
#include "configs/resolve.h"
#include "configs/units.h"
#include "engine/plan/memory.h"
#include "engine/plan/timing.h"
#include "engine/schedule/generators.h"

namespace baton {
namespace {

constexpr size_t kRanked = 10;

void ignore(const std::string&) {}

// The batch of the user's own layout, or as much as is stated if that layout does not suit the ranks.
BatchConfig own_batch(const Config& config, int64_t ranks) {
  try {
    return resolve_batch(config.batch, replica_count(config, ranks), std::nullopt, ignore);
  } catch (const InputError&) {
    if (config.batch.global == 0) throw;
    return config.batch;
  }
}

// Simplest first. One stage has no bubble, so there the others have nothing to gain.
std::vector<PipelineConfig> pipelines(int64_t stages, int64_t units) {
  using enum ScheduleKind;
  std::vector<PipelineConfig> all{{stages, OneFOneB}};
  if (stages == 1) return all;
  for (const ScheduleKind kind : {GPipe, ZeroBubble, ZeroBubbleV}) all.push_back({stages, kind});
  for (const int64_t chunks : {2, 3, 4, 6, 8}) all.push_back({stages, Interleaved, chunks});
  std::erase_if(all,
                [&](const PipelineConfig& pipeline) { return stages * chunks_per_rank(pipeline) > units; });
  return all;
}

// Among equally fast layouts, keeping the bits counts for more than saving memory.
bool ranks_above(const Layout& a, const Layout& b) {
  return std::tuple(a.step_seconds, a.changes_bits.size(), a.peak_bytes) <
         std::tuple(b.step_seconds, b.changes_bits.size(), b.peak_bytes);
}

// A layout short of its schedule, with bounds that hold for every schedule and partition.
struct Candidate {
  Config config;
  double least_seconds = 0;
  int64_t least_bytes = 0;
};

// The candidates with one stage count and ZeRO stage: for each recomputation mode, from the leanest, the
// micro-batch sizes in ascending order. A size that is too large rules out all larger ones from there on. It
// is itself tried again in the next mode, since under a zero-bubble schedule recomputing may save nothing.
struct Family {
  int64_t stages = 0;
  std::vector<Candidate> candidates;
  double least_seconds = std::numeric_limits<double>::infinity();
};

class Search {
 public:
  Search(const Config& config, const MakeSpecs& make_specs, int64_t ranks, int64_t device_memory)
      : user_(config),
        make_specs_(make_specs),
        batch_(own_batch(config, ranks)),
        limit_(device_memory > 0 ? device_memory : std::numeric_limits<int64_t>::max()),
        result_{ranks, device_memory} {}

  SearchResult run() {
    std::vector<Family> families;
    for (const int64_t stages : divisors(result_.ranks)) {
      // On several replicas ZeRO 1 is both smaller and faster than no ZeRO, and gives the same bits.
      families.push_back(make_family(stages, stages < result_.ranks ? 1 : 0));
      if (stages < result_.ranks) families.push_back(make_family(stages, 2));
    }
    std::erase_if(families, [](const Family& family) { return family.candidates.empty(); });
    std::ranges::stable_sort(families, {}, &Family::least_seconds);
    for (const Family& family : families) {
      const int64_t units = std::ssize(specs(family.candidates.front().config));
      for (const PipelineConfig& pipeline : pipelines(family.stages, units)) explore(family, pipeline);
    }

    if (!result_.ranked.empty()) {
      result_.closest.reset();
      for (Layout& layout : result_.ranked) add_flags(layout);
    } else if (result_.closest) {
      add_flags(*result_.closest);
    } else {
      throw InputError(
          "no layout gives each of {} some work on a batch of {}. Use fewer ranks, or raise "
          "train_batch_size.",
          plural(result_.ranks, "rank"), format_count(batch_.global));
    }
    return result_;
  }

 private:
  const std::vector<LayerSpec>& specs(const Config& config) {
    const auto [entry, added] = specs_.try_emplace(config.batch.micro);
    if (added) entry->second = make_specs_(config);
    return entry->second;
  }

  Family make_family(int64_t stages, int64_t zero_stage) {
    const int64_t replicas = result_.ranks / stages;
    const int64_t stated_groups = user_.batch.gradient_groups;
    Family family{.stages = stages};
    Config config = user_;
    config.pipeline = {.stages = stages};
    config.zero_stage = zero_stage;
    for (const Recompute mode : {Recompute::Always, Recompute::ExceptLast, Recompute::Never}) {
      config.recompute = {mode, 1};
      for (const int64_t micro : divisors(batch_.global)) {
        const int64_t count = batch_.global / micro;
        if (count < replicas) break;
        const int64_t groups = replicas <= stated_groups && stated_groups <= count ? stated_groups : replicas;
        const BatchConfig batch{batch_.global, micro, 0, zero_stage == 2 ? count : groups};
        Plan outline;
        try {
          config.batch = resolve_batch(batch, replicas, std::nullopt, ignore);
          outline = outline_plan(config, result_.ranks);
        } catch (const InputError&) {  // Too many micro-batches.
          continue;
        }
        if (stages > std::ssize(specs(config))) return family;
        if (mode == Recompute::ExceptLast && outline.rounds.slots() == 1) continue;  // The same as Never.
        const double least_seconds = step_seconds_bound(config, specs(config), outline);
        family.candidates.push_back(
            {config, least_seconds, peak_bytes_bound(config, specs(config), outline)});
        family.least_seconds = std::min(family.least_seconds, least_seconds);
      }
    }
    return family;
  }

  std::optional<Layout> evaluate(const Config& config) {
    try {
      const Plan plan = make_plan(config, specs(config), result_.ranks, ignore);
      Layout layout{config, step_seconds(config, specs(config), plan), plan.bubble_fraction,
                    plan.peak_bytes()};
      if (config.batch.micro != batch_.micro)
        layout.changes_bits.emplace_back("train_micro_batch_size_per_gpu");
      if (config.batch.gradient_groups != batch_.gradient_groups)
        layout.changes_bits.emplace_back("gradient_groups");
      return layout;
    } catch (const InputError&) {  // Too many passes, with this many chunks.
      return std::nullopt;
    }
  }

  // Longer recomputed segments and the memory partition can save memory but not time, so they are tried only
  // as long as nothing fits. Returns the first that does, or else the smallest.
  Layout shrink(Layout smallest) {
    Config config = smallest.config;
    for (const PartitionMethod method : {PartitionMethod::Cost, PartitionMethod::Memory}) {
      config.pipeline.partition.method = method;
      int64_t previous = std::numeric_limits<int64_t>::max();
      for (config.recompute.interval = 1; smallest.peak_bytes > limit_; config.recompute.interval *= 2) {
        const bool known = method == PartitionMethod::Cost && config.recompute.interval == 1;
        const Layout layout = known ? smallest : *evaluate(config);
        if (layout.peak_bytes < smallest.peak_bytes) smallest = layout;
        if (config.recompute.mode == Recompute::Never || layout.peak_bytes >= previous) break;
        previous = layout.peak_bytes;
      }
    }
    return smallest;
  }

  void explore(const Family& family, const PipelineConfig& pipeline) {
    std::vector<Layout>& ranked = result_.ranked;
    std::optional<Layout>& closest = result_.closest;
    int64_t too_large = std::numeric_limits<int64_t>::max();  // A micro-batch size.
    for (const Candidate& candidate : family.candidates) {
      const int64_t micro = candidate.config.batch.micro;
      const auto rival = rival_of(pipeline);
      const bool has_rival = rival != ranked.end();
      const bool may_be_closest = ranked.empty() && (!closest || candidate.least_bytes < closest->peak_bytes);
      if (candidate.least_bytes > limit_ && !may_be_closest) continue;
      // Too few micro-batches to fill a V put off fewer weight passes, so there larger ones can need less.
      const bool short_v = pipeline.schedule == ScheduleKind::ZeroBubbleV &&
                           candidate.config.batch.micro_batches() < 2 * result_.ranks;
      if (micro > too_large && !short_v) continue;
      if (has_rival && candidate.least_seconds > rival->step_seconds) continue;

      Config config = candidate.config;
      config.pipeline = pipeline;
      const std::optional<Layout> plain = evaluate(config);
      if (!plain) continue;
      const Layout layout = shrink(*plain);
      if (layout.peak_bytes > limit_) {
        too_large = std::min(too_large, micro);
        if (!closest || layout.peak_bytes < closest->peak_bytes) closest = layout;
      } else if (!has_rival || ranks_above(layout, *rival)) {
        if (has_rival) ranked.erase(rival);
        ranked.insert(std::ranges::upper_bound(ranked, layout, ranks_above), layout);
      }
    }
  }

  // The ranked layout that one with this pipeline would have to displace.
  std::vector<Layout>::iterator rival_of(const PipelineConfig& pipeline) {
    std::vector<Layout>& ranked = result_.ranked;
    const auto same = std::ranges::find_if(ranked, [&](const Layout& layout) {
      return layout.config.pipeline.stages == pipeline.stages &&
             layout.config.pipeline.schedule == pipeline.schedule;
    });
    return same == ranked.end() && ranked.size() == kRanked ? ranked.end() - 1 : same;
  }

  void add_flags(Layout& layout) const {
    const Config& config = layout.config;
    const auto set = [&](std::string_view key, const auto& value, bool needed) {
      if (needed) layout.overrides.push_back(fmt::format("{}={}", key, value));
    };
    const PipelineConfig& pipeline = config.pipeline;
    set("pipeline.stages", pipeline.stages, true);
    set("pipeline.schedule", name_of(pipeline.schedule), true);
    if (pipeline.schedule == ScheduleKind::Interleaved) {
      set("pipeline.chunks", pipeline.chunks, true);
    } else {
      set("pipeline.chunks", "null", user_.pipeline.schedule == ScheduleKind::Interleaved);
    }
    set("pipeline.partition", name_of(pipeline.partition.method),
        pipeline.partition.method != user_.pipeline.partition.method);
    set("activation_checkpointing.mode", name_of(config.recompute.mode),
        config.recompute.mode != user_.recompute.mode);
    set("activation_checkpointing.interval", config.recompute.interval,
        config.recompute.interval != user_.recompute.interval);
    set("zero_optimization.stage", config.zero_stage, config.zero_stage != user_.zero_stage);

    const BatchConfig& batch = config.batch;
    const BatchConfig& stated = user_.batch;
    const int64_t replicas = result_.ranks / pipeline.stages;
    const bool default_groups = batch.gradient_groups == replicas && batch.micro_batches() % replicas == 0;
    set("train_batch_size", batch.global, stated.global == 0);
    set("train_micro_batch_size_per_gpu", batch.micro, batch.micro != stated.micro);
    set("gradient_accumulation_steps", "null", stated.accumulation != 0);
    set("gradient_groups", batch.gradient_groups,
        stated.gradient_groups == 0 ? !default_groups : batch.gradient_groups != stated.gradient_groups);
  }

  const Config& user_;
  const MakeSpecs& make_specs_;
  BatchConfig batch_;
  int64_t limit_;
  SearchResult result_;
  std::map<int64_t, std::vector<LayerSpec>> specs_;  // By micro-batch size.
};

}  // namespace

SearchResult search_layouts(const Config& config, const MakeSpecs& make_specs, int64_t ranks,
                            int64_t device_memory) {
  return Search(config, make_specs, ranks, device_memory).run();
}

}  // namespace baton
