#include "engine/plan/trials.h"

#include <limits>

#include "configs/layout.h"
#include "engine/plan/step_time.h"

namespace baton {
namespace {

// A preview's time and memory are scaled down by this factor, so that its error does not rule out a good
// layout.
constexpr double kPreviewDiscount = 0.998;

// Of one stage's work, with room to spare.
constexpr double kLeastShareOfADividedHead = 0.8;

// Enough micro-batches for ZB-V, which is the slowest schedule to reach its steady state.
int64_t preview_slots(const Config& config) { return 2 * config.pipeline.stages + 2; }

}  // namespace

const ModelSizes& Trials::sized(const Key& key, const Config& config) {
  auto& [specs, sizes] = models_[key];
  if (sizes) return *sizes;
  specs = make_specs_(config);
  return sizes.emplace(config, specs);
}

// Stages may divide a head that is more than one stage's share of the work. Only then do the layers depend on
// the pipeline and on the batch.
const ModelSizes& Trials::model(const Config& config) {
  Key key{config.batch.micro, config.tensor_parallel_size, config.sequence_parallel_size,
          config.expert_parallel_size};
  if (!models_.contains(key)) {
    Config one_stage = config;
    one_stage.pipeline = {};
    sized(key, one_stage);
  }
  const ModelSizes& undivided = sized(key, config);
  const int64_t stages = config.pipeline.stages;
  const double head_share = undivided.specs.back().cost.total() / total_cost(undivided.specs);
  if (stages == 1 || head_share * static_cast<double>(stages) < kLeastShareOfADividedHead) return undivided;
  key.insert(key.end(),
             {stages, config.batch.gradient_groups, static_cast<int64_t>(config.pipeline.partition.method)});
  return sized(key, config);
}

std::optional<Layout> Trials::run(const Config& config) { return shrink(config, &Trials::exactly); }

std::optional<Layout> Trials::preview(const Config& config) {
  if (slots(config) < 2 * preview_slots(config)) return std::nullopt;
  return shrink(config, &Trials::roughly);
}

Plan Trials::plan(const Config& config, const ModelSizes& sizes) const {
  return make_plan(config, sizes, ranks_, [](const std::string&) {});
}

Layout Trials::exactly(const Config& config) {
  const Plan whole = plan(config, model(config));
  const StepTime step = estimate_step(config, model(config), whole, hardware_);
  return {.config = config,
          .step_seconds = step.seconds,
          .bubble_fraction = whole.bubble_fraction,
          .peak_bytes = whole.peak_bytes(),
          .limit = std::string(step.limit())};
}

int64_t Trials::network_bytes(const Config& config) {
  return busiest_node_bytes(config, model(config), plan(config, model(config)), hardware_);
}

Layout Trials::roughly(const Config& config) {
  // The interleaved schedule takes micro-batches in groups of one for each stage, so the shortened step keeps
  // the same remainder.
  const int64_t stages = config.pipeline.stages;
  const bool interleaved = config.pipeline.schedule == ScheduleKind::Interleaved;
  const int64_t few = interleaved ? 2 * stages + slots(config) % stages : preview_slots(config);
  const Config brief = shortened(config, few);
  const ModelSizes& sizes = model(config);
  const Plan part = plan(brief, sizes);

  int64_t peak = part.peak_bytes();
  if (config.pipeline.schedule == ScheduleKind::GPipe) {  // Only its memory grows with the step.
    const int64_t growth = peak - plan(shortened(config, few / 2), sizes).peak_bytes();
    peak += std::max<int64_t>(growth, 0) / (few / 2) * (slots(config) - few);
  }
  Layout layout{.config = config,
                .peak_bytes = static_cast<int64_t>(kPreviewDiscount * static_cast<double>(peak))};
  if (layout.peak_bytes > limit_) return layout;

  const double rest = static_cast<double>(slots(config) - few) * slot_seconds(brief, sizes, part, hardware_);
  layout.step_seconds = kPreviewDiscount * (estimate_step(brief, sizes, part, hardware_).seconds + rest);
  return layout;
}

// Tries longer recomputed segments and the memory partition until the layout fits. They can save memory but
// not time, so a layout that already fits is returned as it is.
std::optional<Layout> Trials::shrink(Config config, Measure measure) {
  try {
    Layout smallest = (this->*measure)(config);
    for (const PartitionMethod method : {PartitionMethod::Cost, PartitionMethod::Memory}) {
      config.pipeline.partition.method = method;
      int64_t previous = std::numeric_limits<int64_t>::max();
      for (config.recompute.interval = 1; smallest.peak_bytes > limit_; config.recompute.interval *= 2) {
        const bool known = method == PartitionMethod::Cost && config.recompute.interval == 1;
        const Layout layout = known ? smallest : (this->*measure)(config);
        if (layout.peak_bytes < smallest.peak_bytes) smallest = layout;
        if (config.recompute.mode == Recompute::Never || layout.peak_bytes >= previous) break;
        previous = layout.peak_bytes;
      }
      if (config.pipeline.stages == 1) break;  // There is nothing to cut.
    }
    return smallest;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

int64_t Trials::slots(const Config& config) const {
  return config.batch.micro_batches() / sequence_groups(config, ranks_);
}

Config Trials::shortened(Config config, int64_t slots) const {
  const int64_t replicas = sequence_groups(config, ranks_);
  BatchConfig& batch = config.batch;
  // Later rounds need more memory than the second only for a few partial sums, and a preview may be low.
  const bool group_each = batch.gradient_groups == batch.micro_batches();
  batch.gradient_groups = group_each ? slots * replicas : std::min(batch.gradient_groups, 2 * replicas);
  batch.global = slots * replicas * batch.micro;
  return config;
}

}  // namespace baton
