// Makes a plan in this order: divide the ranks and the batch, generate the schedule, partition the layers
// into its chunks, simulate it to get each stage's program, and predict the memory. For the `auto` schedule
// it does this for every kind, and keeps the best.

#include "engine/plan/plan.h"

#include <exception>
#include <string_view>
#include <unordered_set>

#include "base/units.h"
#include "configs/resolve.h"
#include "engine/plan/memory.h"
#include "engine/plan/partition.h"
#include "engine/plan/timing.h"
#include "engine/schedule/generators.h"

namespace baton {
namespace {

void require_few_passes(int64_t micro_batches, int64_t chunks) {
  if (micro_batches <= kMostForwardPasses / chunks) return;
  throw InputError(
      "a step would take {} micro-batches through {} on each replica; the limit is {}. Raise "
      "train_micro_batch_size_per_gpu or lower train_batch_size.",
      format_count(micro_batches), plural(chunks, "chunk"), format_count(kMostForwardPasses / chunks));
}

void require_divided_positions(const Config& config, std::span<const LayerSpec> specs) {
  const auto whole = std::ranges::find(specs, false, &LayerSpec::divides_positions);
  if (config.sequence_parallel_size == 1 || whole == specs.end()) return;
  throw InputError(
      "sequence_parallel.size is {}, but layer {} cannot work on a part of each sample's positions. Use a "
      "size of 1, or only the GPT's own layers and specs that set divides_positions, with "
      "Loss::of_last_layer().",
      config.sequence_parallel_size, whole->name);
}

struct TimedPlan {
  Plan plan;
  int64_t length = 0;
};

TimedPlan plan_schedule(const Config& config, const ModelSizes& model, int64_t ranks) {
  const std::span<const LayerSpec> specs = model.specs;
  require_divided_positions(config, specs);
  require_enough_units(config, specs, ranks);
  Plan plan = outline_plan(config, ranks);
  require_few_passes(plan.rounds.slots(), plan.stages * chunks_per_rank(config.pipeline));
  plan.parameters = model.parameters;
  plan.schedule_kind = config.pipeline.schedule;
  plan.schedule = make_schedule(config.pipeline, static_cast<int>(plan.rounds.slots()));
  validate(plan.schedule);

  plan.chunks = partition(config, model, plan);
  for (const LayerRange& chunk : plan.chunks) {
    plan.segments.push_back(make_segments(specs, chunk, config.recompute.interval));
  }
  const Timeline timeline = compute_timeline(specs, plan);
  plan.programs = lower(plan.schedule, timeline);
  plan.bubble_fraction = timeline.bubble_fraction();
  plan.memory = predict_memory(config, model, plan);
  return {std::move(plan), timeline.length};
}

bool is_better(const TimedPlan& candidate, const TimedPlan& best, int64_t device_memory) {
  const int64_t peak = candidate.plan.peak_bytes();
  const int64_t best_peak = best.plan.peak_bytes();
  const bool both_fit = device_memory == 0 || std::max(peak, best_peak) <= device_memory;
  const bool tie = std::abs(candidate.length - best.length) <= best.length / 1000;
  return both_fit && !tie ? candidate.length < best.length : peak < best_peak;
}

Plan plan_best_schedule(Config config, const ModelSizes& model, int64_t ranks, int64_t device_memory) {
  std::optional<TimedPlan> best;
  std::exception_ptr first_refusal;
  // The simplest schedule comes first, so that it wins if both time and memory tie.
  for (const ScheduleKind kind : {ScheduleKind::OneFOneB, ScheduleKind::GPipe, ScheduleKind::ZeroBubble,
                                  ScheduleKind::Interleaved, ScheduleKind::ZeroBubbleV}) {
    config.pipeline.schedule = kind;
    try {
      TimedPlan candidate = plan_schedule(config, model, ranks);
      if (!best || is_better(candidate, *best, device_memory)) best = std::move(candidate);
    } catch (const InputError&) {  // The model or the partition does not suit this number of chunks.
      if (!first_refusal) first_refusal = std::current_exception();
    }
  }
  if (!best) std::rethrow_exception(first_refusal);
  return std::move(best->plan);
}

void notify_about_zero(const Config& config, const Plan& plan, const Notify& notify) {
  if (config.zero_stage > 0 && plan.replicas == 1) {
    notify(fmt::format("ZeRO stage {} has no effect on one replica: there is no other to share state with.",
                       config.zero_stage));
  } else if (config.zero_stage > 1 && !plan.shards_gradients) {
    notify(fmt::format(
        "ZeRO stage {} shards only the optimizer{} here, because a gradient group of several micro-batches "
        "needs whole gradients. gradient_groups={} would shard them too, and changes the bits by rounding.",
        config.zero_stage, plan.shards_weights ? " and the weights" : "", config.batch.micro_batches()));
  }
}

}  // namespace

std::vector<int> Plan::chunks_of(int stage) const {
  std::vector<int> held;
  for (int chunk = 0; chunk < schedule.chunks(); ++chunk) {
    if (schedule.rank_of_chunk[chunk] == stage) held.push_back(chunk);
  }
  return held;
}

std::vector<int> Plan::units_by_chunk() const {
  std::vector<int> counts;
  counts.reserve(chunks.size());
  for (const LayerRange& chunk : chunks) counts.push_back(chunk.end - chunk.begin);
  return counts;
}

double total_cost(std::span<const LayerSpec> layers) {
  double sum = 0;
  for (const LayerSpec& layer : layers) sum += layer.cost.total();
  return sum;
}

int frozen_count(std::span<const LayerSpec> layers) {
  return static_cast<int>(std::ranges::count(layers, true, &LayerSpec::frozen));
}

int64_t parameter_uses(std::span<const LayerSpec> layers) {
  int64_t elements = 0;
  for (const LayerSpec& spec : layers) {
    for (const ParameterSpec& parameter : spec.parameters) elements += parameter.elements();
  }
  return elements;
}

int64_t distinct_parameters(std::span<const LayerSpec> specs, std::optional<Role> only) {
  std::unordered_set<std::string_view> seen;
  int64_t elements = 0;
  for (const LayerSpec& spec : specs) {
    for (const ParameterSpec& parameter : spec.parameters) {
      if (parameter.role == only.value_or(parameter.role) && seen.insert(parameter.name).second)
        elements += parameter.elements();
    }
  }
  return elements;
}

Plan outline_plan(const Config& config, int64_t ranks) {
  const int64_t replicas = replica_count(config, ranks);
  require_few_passes(config.batch.micro_batches() / sequence_groups(config, ranks), config.pipeline.stages);
  Plan plan;
  plan.stages = static_cast<int>(config.pipeline.stages);
  plan.replicas = static_cast<int>(replicas);
  plan.tensor_size = static_cast<int>(config.tensor_parallel_size);
  plan.sequence_size = static_cast<int>(config.sequence_parallel_size);
  plan.expert_size = static_cast<int>(config.expert_parallel_size);
  plan.recompute = config.recompute.mode;
  plan.shards_optimizer = config.zero_stage >= 1 && replicas > 1;
  // Only in a group of one micro-batch can a layer's gradient be reduced as soon as it is computed.
  plan.shards_gradients =
      config.zero_stage >= 2 && replicas > 1 && config.batch.micro_batches() <= config.batch.gradient_groups;
  plan.shards_weights = config.zero_stage >= 3 && replicas > 1;
  // Expert and sequence peers need consecutive terms side by side. ZeRO 2 and 3 are meant to save memory, and
  // runs would take several whole accumulators.
  const bool in_turn =
      plan.expert_size > 1 || plan.sequence_size > 1 || plan.shards_gradients || plan.shards_weights;
  plan.rounds = Rounds(config.batch.micro_batches(), config.batch.gradient_groups, replicas,
                       in_turn ? Dealing::InTurn : Dealing::InRuns, plan.sequence_size);
  plan.offloads_optimizer = config.offload_optimizer && config.device != DeviceChoice::Cpu;
  const int64_t interval = config.checkpoint.interval;
  plan.snapshots_state =
      config.checkpoint.async && interval > 0 && (interval < config.train_steps || config.train_epochs > 0);
  return plan;
}

Plan make_plan(const Config& config, std::span<const LayerSpec> specs, int64_t ranks, const Notify& notify,
               int64_t device_memory) {
  return make_plan(config, ModelSizes(config, specs), ranks, notify, device_memory);
}

Plan make_plan(const Config& config, const ModelSizes& model, int64_t ranks, const Notify& notify,
               int64_t device_memory) {
  Plan plan = config.pipeline.schedule == ScheduleKind::Auto
                  ? plan_best_schedule(config, model, ranks, device_memory)
                  : plan_schedule(config, model, ranks).plan;
  notify_about_zero(config, plan, notify);
  return plan;
}

}  // namespace baton
