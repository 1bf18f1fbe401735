// Each pass of a chunk gets a duration, and the engine's own schedule is simulated with those durations:
//
//   a pass   max(its layers' times + exposed traffic with the replicas, overlapped traffic)
//   a step   the simulated schedule, with its pipeline transfers, + the slowest stage's update
//
// A reduction overlaps the weight-gradient pass that ends it, the all-gather of the updated weights overlaps
// the step's first forward pass, and ZeRO 3's all-gathers overlap every pass.

#include "engine/plan/step_time.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "engine/plan/traffic.h"
#include "engine/schedule/simulator.h"

namespace baton {
namespace {

// A step agrees on its count of tokens, on its gradient norm and on its loss.
constexpr double kSmallAllReducesInAStep = 3;

// One chunk's passes.
class ChunkTimes {
 public:
  // The chunk's first layer is the last to get its gradients, and the first to need its new weights. So
  // nothing hides those two transfers.
  ChunkTimes(const LayerTimer& timer, const Plan& plan, const LayerRange& layers) : plan_(plan) {
    for (int layer = layers.begin; layer < layers.end; ++layer) {
      LayerTimes one = timer.time(layer);
      if (sum_.reduction.total() == 0) unhidden_reduction_ = std::exchange(one.reduction.overlapped, 0);
      if (layer == layers.begin) unhidden_gather_ = std::exchange(one.updated_gather.overlapped, 0);
      sum_ += one;
    }
  }

  // The all-gather of the new weights has had this long before the chunk's first pass. Returns the
  // time that all of it takes.
  double start_gather_early(double seconds) {
    const double needed = unhidden_gather_ + sum_.updated_gather.overlapped;
    for (double* part : {&unhidden_gather_, &sum_.updated_gather.overlapped}) {
      const double done = std::clamp(seconds, 0.0, *part);
      *part -= done;
      seconds -= done;
    }
    return needed;
  }

  Seconds of(Pass pass, int slot, bool starts_step) const {
    Seconds seconds;
    ReplicaSeconds traffic;
    double unhidden = 0;
    if (pass == Pass::Forward) {
      seconds = sum_.forward;
      traffic = sum_.forward_gather;
      if (starts_step) traffic += sum_.updated_gather;
      if (starts_step) unhidden = unhidden_gather_;
    }
    if (gives_input_gradient(pass)) {
      seconds += sum_.backward_input;
      if (plan_.recomputes(slot)) seconds += sum_.recomputation;
      traffic += sum_.backward_gather;
    }
    if (gives_weight_gradient(pass)) {
      seconds += sum_.backward_weight;
      if (plan_.rounds.ends_round(slot)) seconds[TimeCause::Update] += sum_.accumulation;
      if (plan_.rounds.ends_reduction(slot)) traffic += sum_.reduction;
      if (plan_.rounds.ends_reduction(slot)) unhidden = unhidden_reduction_;
    }
    seconds[TimeCause::DataParallel] +=
        unhidden + std::max(traffic.exposed, traffic.total() - seconds.total());
    return seconds;
  }

  Seconds of(const Task& task) const { return of(task.pass, task.micro_batch, task.micro_batch == 0); }
  const Seconds& update() const { return sum_.update; }

 private:
  const Plan& plan_;
  LayerTimes sum_;
  double unhidden_reduction_ = 0;
  double unhidden_gather_ = 0;
};

std::vector<ChunkTimes> time_chunks(const LayerTimer& timer, const Plan& plan) {
  std::vector<ChunkTimes> chunks;
  chunks.reserve(plan.chunks.size());
  // Every stage starts to gather its weights at once, while the first micro-batch is still on its way.
  double arrival = 0;
  std::vector<double> gathering(plan.stages);
  for (const LayerRange& layers : plan.chunks) {
    double& earlier_chunks = gathering[plan.schedule.rank_of_chunk[chunks.size()]];
    ChunkTimes& chunk = chunks.emplace_back(timer, plan, layers);
    earlier_chunks += chunk.start_gather_early(arrival - earlier_chunks);
    arrival += chunk.of(Pass::Forward, 0, /*starts_step=*/true).total();
  }
  return chunks;
}

// By stage.
std::vector<Seconds> time_updates(const LayerTimer& timer, const ModelSizes& model, const Plan& plan,
                                  const std::vector<ChunkTimes>& chunks) {
  std::vector<Seconds> updates(plan.stages);
  for (Seconds& update : updates)
    update[TimeCause::Update] = kSmallAllReducesInAStep * timer.links().small_all_reduce_seconds();
  for (size_t chunk = 0; chunk < chunks.size(); ++chunk)
    updates[plan.schedule.rank_of_chunk[chunk]] += chunks[chunk].update();
  const std::vector<int> stage_of = stages_of_layers(plan);
  for (const BucketSize& bucket : model.buckets) {
    if (!bucket.trains() || bucket.layers.size() == 1) continue;
    std::vector<int> stages(bucket.layers.size());
    std::ranges::transform(bucket.layers, stages.begin(), [&](int layer) { return stage_of[layer]; });
    for (const int stage : std::set(stages.begin(), stages.end()))
      updates[stage][TimeCause::Update] += timer.shared_seconds(bucket, stages, stage);
  }
  return updates;
}

// How many times as many threads as cores a node has while all of its ranks work.
double threads_per_core(const Config& config, const Plan& plan, const HardwareRates& hardware) {
  if (hardware.cores == 0) return 1;
  const int64_t ranks = plan.ranks();
  return static_cast<double>(hardware.threads(config, ranks) * hardware.node_ranks(ranks)) /
         static_cast<double>(hardware.cores);
}

// Threads that outnumber the cores all slow down alike. So the order of the passes stays as it is, and each
// stretch of the timeline grows by the threads that work in it. Returns the factor for the whole timeline.
double slowdown(const Timeline& timeline, double threads_per_core) {
  if (threads_per_core <= 1) return 1;
  std::map<int64_t, int> changes;  // In the number of stages that work, by time.
  for (const std::vector<Interval>& tasks : timeline.tasks) {
    for (const auto& [start, end] : tasks) {
      ++changes[start];
      --changes[end];
    }
  }
  const double per_stage = threads_per_core / static_cast<double>(timeline.tasks.size());
  double length = 0;
  int64_t now = 0;
  for (int working = 0; const auto& [time, change] : changes) {
    length += static_cast<double>(time - std::exchange(now, time)) * std::max(1.0, working * per_stage);
    working += change;
  }
  return length / static_cast<double>(timeline.length);
}

}  // namespace

std::string_view StepTime::limit() const {
  return kCauseNames[std::ranges::max_element(busiest_stage.by_cause) - busiest_stage.by_cause.begin()];
}

StepTime estimate_step(const Config& config, const ModelSizes& model, const Plan& plan,
                       const HardwareRates& hardware) {
  const LayerTimer timer(config, model, plan, hardware);
  const std::vector<ChunkTimes> chunks = time_chunks(timer, plan);
  const std::vector<int>& stage_of = plan.schedule.rank_of_chunk;
  std::vector<double> transfers;
  double longest = 1e-9;
  for (int chunk = 0; chunk < std::ssize(chunks); ++chunk) {
    longest = std::max({longest, chunks[chunk].of(Pass::Forward, 0, true).total(),
                        chunks[chunk].of(Pass::Backward, plan.schedule.micro_batches - 1, false).total()});
    if (chunk + 1 == std::ssize(chunks)) break;
    const int64_t bytes = model.specs[plan.chunks[chunk].end - 1].memory.output;
    transfers.push_back(
        timer.links().between_stages(stage_of[chunk], stage_of[chunk + 1]).seconds({1, bytes}));
    longest = std::max(longest, transfers.back());
  }

  // The simulator counts in whole ticks, of which the longest pass takes about 2^32.
  const double tick = std::ldexp(1.0, std::ilogb(longest) - 32);
  std::vector<Seconds> busy(plan.stages);
  Costs costs{.task = [&](const Task& task) {
    const Seconds seconds = chunks[task.chunk].of(task);
    busy[stage_of[task.chunk]] += seconds;
    return std::llround(seconds.total() / tick);
  }};
  for (const double seconds : transfers) costs.transfer.push_back(std::llround(seconds / tick));
  const Timeline timeline = simulate(plan.schedule, costs);

  const double crowding = threads_per_core(config, plan, hardware);
  const double stretch = slowdown(timeline, crowding);
  const double length = static_cast<double>(timeline.length) * tick;
  Seconds passes = std::ranges::max(busy, {}, &Seconds::total);
  if (plan.stages > 1) passes[TimeCause::Pipeline] = std::max(length - passes.total(), 0.0);

  const std::vector<Seconds> updates = time_updates(timer, model, plan, chunks);
  const Seconds& update = *std::ranges::max_element(updates, {}, &Seconds::total);
  double all_updates = 0;
  for (const Seconds& one : updates) all_updates += one.total();
  const double update_stretch =
      update.total() > 0 ? std::max(1.0, crowding * all_updates / plan.stages / update.total()) : 1;

  StepTime step{.seconds = stretch * length + update_stretch * update.total()};
  for (size_t cause = 0; cause < kCauseNames.size(); ++cause)
    step.busiest_stage.by_cause[cause] =
        stretch * passes.by_cause[cause] + update_stretch * update.by_cause[cause];
  return step;
}

double slot_seconds(const Config& config, const ModelSizes& model, const Plan& plan,
                    const HardwareRates& hardware) {
  const std::vector<ChunkTimes> chunks = time_chunks({config, model, plan, hardware}, plan);
  std::vector<double> busy(plan.stages);
  for (size_t chunk = 0; chunk < chunks.size(); ++chunk) {
    for (const Pass pass : {Pass::Forward, Pass::Backward})
      busy[plan.schedule.rank_of_chunk[chunk]] += chunks[chunk].of(pass, 0, /*starts_step=*/false).total();
  }
  return std::ranges::max(busy);
}

double step_seconds_bound(const Config& config, const ModelSizes& model, const Plan& outline,
                          const HardwareRates& hardware) {
  const LayerTimer timer(config, model, outline, hardware);
  const auto slots = static_cast<double>(outline.rounds.slots());
  const auto reductions = static_cast<double>(outline.rounds.reductions());
  double heaviest = 0;
  double busy = 0;
  double forward = 0;  // Of one slot, like the next.
  double backward = 0;
  double gather = 0;
  double traffic = 0;
  double update = 0;
  for (int layer = 0; layer < std::ssize(model.specs); ++layer) {
    const LayerTimes times = timer.time(layer);
    const double passes =
        slots * (times.forward.total() + times.backward_input.total() + times.backward_weight.total()) +
        static_cast<double>(recomputed_slots(outline)) * times.recomputation.total() +
        static_cast<double>(outline.rounds.count()) * times.accumulation +
        reductions * times.reduction.exposed;
    heaviest = std::max(heaviest, passes);
    busy += passes;
    forward += times.forward.total();
    backward += times.backward_input.total() + (outline.recomputes(0) ? times.recomputation.total() : 0);
    gather += times.updated_gather.total();
    traffic += slots * (times.forward_gather.total() + times.backward_gather.total()) +
               reductions * times.reduction.total();
    update += times.update.total();
  }
  const double work = std::max(busy + std::max(gather - forward, 0.0), traffic + gather);
  const double one_slot =
      std::max(forward, gather / outline.stages) + backward;  // Its passes run one after another.
  constexpr double kRoundingMargin = 1 - 1e-6;
  return kRoundingMargin * (std::max({heaviest, one_slot, work / outline.stages}) + update / outline.stages);
}

double tokens_per_second(const Config& config, double step_seconds) {
  return static_cast<double>(config.batch.global) * static_cast<double>(config.model.seq_length) /
         step_seconds;
}

std::optional<double> run_seconds(const Config& config, double step_seconds) {
  if (config.train_steps == 0) return std::nullopt;
  return static_cast<double>(config.train_steps) * step_seconds;
}

int64_t busiest_node_bytes(const Config& config, const ModelSizes& model, const Plan& plan,
                           const HardwareRates& hardware) {
  const auto node_ranks = static_cast<int>(hardware.node_ranks(plan.ranks()));
  return network_bytes(predict_rank_traffic(config, model, plan, node_ranks), node_ranks);
}

}  // namespace baton
