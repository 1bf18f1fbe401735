// The time model. Each pass of a chunk gets a duration, the schedule is simulated with those durations, and
// the optimizer's update is added at the end:
//
//   compute      FLOPs / rate * (1 + idle_tokens / tokens in a micro-batch)
//   blocking     bytes / bandwidth + latency, for each tensor-parallel or expert-parallel collective
//   overlapped   bytes / bandwidth, for ZeRO 3's all-gathers and for the reduction of gradients
//   a pass       max(compute + blocking, overlapped)
//   a step       the simulated schedule, with its pipeline transfers, + the slowest stage's update
//
// Durations are integers, called ticks, so that every rank and every machine gets the same timeline.

#include "engine/plan/timing.h"

#include <algorithm>
#include <cmath>

#include "engine/plan/traffic.h"

namespace baton {
namespace {

// A layer's or a chunk's costs as integers.
struct Ticks {
  int64_t forward = 0;
  int64_t recompute = 0;
  int64_t backward_input = 0;
  int64_t backward_weight = 0;

  int64_t of(Pass pass, bool recomputed) const {
    if (pass == Pass::Forward) return forward;
    return (gives_input_gradient(pass) ? backward_input + (recomputed ? recompute : 0) : 0) +
           (gives_weight_gradient(pass) ? backward_weight : 0);
  }

  int64_t in_step(const Plan& plan) const {
    return plan.rounds.slots() * (forward + backward_input + backward_weight) +
           recomputed_slots(plan) * recompute;
  }
};

// The number of ticks in one unit of cost, chosen so that a micro-batch takes about 2^32 ticks whatever the
// unit is. It is a power of two, so that costs that are whole numbers keep their exact proportions.
double tick_scale(std::span<const LayerSpec> specs) {
  const double total = total_cost(specs);
  return total > 0 ? std::ldexp(1.0, 32 - std::ilogb(total)) : 1;
}

Ticks ticks_of(std::span<const LayerSpec> layers, double scale) {
  Ticks sum;
  for (const LayerSpec& spec : layers) {
    const int64_t forward = std::llround(spec.cost.forward * scale);
    sum.forward += forward;
    if (spec.frozen) continue;
    if (is_recomputable(spec)) sum.recompute += forward;
    sum.backward_input += std::llround(spec.cost.backward_input * scale);
    (spec.fused_backward ? sum.backward_input : sum.backward_weight) +=
        std::llround(spec.cost.backward_weight * scale);
  }
  return sum;
}

std::vector<Ticks> chunk_ticks(std::span<const LayerSpec> specs, const Plan& plan) {
  const double scale = tick_scale(specs);
  std::vector<Ticks> ticks;
  ticks.reserve(plan.chunks.size());
  for (const LayerRange& chunk : plan.chunks) ticks.push_back(ticks_of(chunk.of(specs), scale));
  return ticks;
}

// The ticks that a run of layers takes on one rank, at the assumed rates.
struct LayerTimes {
  Ticks passes;  // With the tensor-parallel and expert-parallel collectives.
  // The next three are data-parallel traffic, which overlaps the passes.
  int64_t gather_forward = 0;
  int64_t gather_backward = 0;
  int64_t exchange = 0;
  int64_t update = 0;

  // A pass lasts as long as the slower of its computing and its traffic with the replicas.
  int64_t of(const Task& task, const Plan& plan) const {
    int64_t link = task.pass == Pass::Forward ? gather_forward : 0;
    if (gives_input_gradient(task.pass)) link += gather_backward;
    if (gives_weight_gradient(task.pass) && plan.rounds.ends_round(task.micro_batch)) link += exchange;
    return std::max(passes.of(task.pass, plan.recomputes(task.micro_batch)), link);
  }
};

// Turns costs and bytes into ticks, and ticks into seconds.
class TimeModel {
 public:
  TimeModel(const Config& config, const ModelSizes& model, const Plan& plan)
      : config_(config),
        model_(model),
        plan_(plan),
        rates_(assumed_rates(config)),
        scale_(tick_scale(model.specs)) {
    const auto tokens =
        static_cast<double>(std::max<int64_t>(config.batch.micro * config.model.seq_length, 1));
    tick_ = (1 + rates_.idle_tokens / tokens) / rates_.operations / scale_;
  }

  double seconds(int64_t ticks) const { return static_cast<double>(ticks) * tick_; }
  int64_t transfer(int64_t bytes) const { return ticks(bytes, rates_.link_bytes); }

  LayerTimes times(const LayerRange& layers) const {
    LayerTimes times{ticks_of(layers.of(model_.specs), scale_)};
    for (int layer = layers.begin; layer < layers.end; ++layer) {
      const LayerSpec& spec = model_.specs[layer];
      const int64_t wait = wait_for(traffic_of_pass(spec, spec.tensor_traffic), rates_.node_bytes) +
                           wait_for(traffic_of_pass(spec, spec.expert_traffic), rates_.link_bytes);
      const ParameterTraffic traffic(config_, model_, plan_, layer);
      times.passes.forward += wait;
      times.gather_forward += transfer(traffic.per_pass);
      if (spec.frozen) continue;
      if (is_recomputable(spec)) times.passes.recompute += wait;
      times.passes.backward_input += wait;
      times.gather_backward += transfer(traffic.per_pass);
      times.exchange += transfer(traffic.per_round);
      times.update += update(traffic);
    }
    return times;
  }

 private:
  int64_t ticks(int64_t bytes, double rate) const {
    return std::llround(static_cast<double>(bytes) / rate / tick_);
  }

  int64_t wait_for(const LayerTraffic& traffic, double rate) const {
    return ticks(traffic.bytes, rate) + traffic.exchanges * std::llround(rates_.latency / tick_);
  }

  // The optimizer step, and then the all-gather of its results. Apart from Muon's products, the step is
  // bound by memory bandwidth. Offload's copies are assumed to overlap with it.
  int64_t update(const ParameterTraffic& traffic) const {
    return ticks(traffic.touched_bytes, plan_.offloads_optimizer ? rates_.host_bytes : rates_.memory_bytes) +
           std::llround(traffic.muon_operations / rates_.operations / tick_) +
           transfer(traffic.muon + traffic.per_step);
  }

  const Config& config_;
  const ModelSizes& model_;
  const Plan& plan_;
  HardwareRates rates_;
  double scale_;
  double tick_ = 0;
};

}  // namespace

std::vector<int64_t> step_work(std::span<const LayerSpec> specs, const Plan& plan) {
  const double scale = tick_scale(specs);
  std::vector<int64_t> work;
  work.reserve(specs.size());
  for (const LayerSpec& spec : specs) work.push_back(ticks_of({&spec, 1}, scale).in_step(plan));
  return work;
}

std::vector<double> cost_shares(std::span<const LayerSpec> specs, const Plan& plan) {
  const std::vector<int64_t> work = step_work(specs, plan);
  const double total = std::max(std::accumulate(work.begin(), work.end(), 0.0), 1.0);
  std::vector<double> shares(plan.stages);
  for (int chunk = 0; chunk < plan.schedule.chunks(); ++chunk) {
    const auto [begin, end] = plan.chunks[chunk];
    shares[plan.schedule.rank_of_chunk[chunk]] +=
        std::accumulate(work.begin() + begin, work.begin() + end, 0.0) / total;
  }
  return shares;
}

Timeline compute_timeline(std::span<const LayerSpec> specs, const Plan& plan) {
  const std::vector<Ticks> ticks = chunk_ticks(specs, plan);
  const auto cost = [&](const Task& task) {
    return ticks[task.chunk].of(task.pass, plan.recomputes(task.micro_batch));
  };
  return simulate(plan.schedule, {.task = cost});
}

HardwareRates assumed_rates(const Config& config) {
  if (config.device == DeviceChoice::Cpu) return {100e9, 10e9, 5e9, 32, 5e9, 10e9, 10e-6};
  return {config.precision == Precision::Fp32 ? 40e12 : 200e12, 2e12, 25e9, 256, 200e9, 20e9, 10e-6};
}

double step_seconds(const Config& config, const ModelSizes& model, const Plan& plan) {
  const TimeModel timing(config, model, plan);
  Costs costs;
  std::vector<LayerTimes> chunk_times;  // By chunk.
  std::vector<int64_t> updates(plan.stages);
  for (int chunk = 0; chunk < plan.schedule.chunks(); ++chunk) {
    const LayerRange& layers = plan.chunks[chunk];
    costs.transfer.push_back(timing.transfer(layers.of(model.specs).back().memory.output));
    updates[plan.schedule.rank_of_chunk[chunk]] += chunk_times.emplace_back(timing.times(layers)).update;
  }
  costs.task = [&](const Task& task) { return chunk_times[task.chunk].of(task, plan); };
  return timing.seconds(simulate(plan.schedule, costs).length + std::ranges::max(updates));
}

double slot_seconds(const Config& config, const ModelSizes& model, const Plan& plan) {
  const TimeModel timing(config, model, plan);
  std::vector<int64_t> busy(plan.stages);
  for (int chunk = 0; chunk < plan.schedule.chunks(); ++chunk) {
    const LayerTimes times = timing.times(plan.chunks[chunk]);
    for (const Pass pass : {Pass::Forward, Pass::Backward})
      busy[plan.schedule.rank_of_chunk[chunk]] += times.of({pass, chunk, 0}, plan);
  }
  return timing.seconds(std::ranges::max(busy));
}

double step_seconds_bound(const Config& config, const ModelSizes& model, const Plan& outline) {
  const TimeModel timing(config, model, outline);
  const int64_t slots = outline.rounds.slots();
  int64_t heaviest = 0;
  int64_t busy = 0;
  int64_t link = 0;
  int64_t update = 0;
  for (int layer = 0; layer < std::ssize(model.specs); ++layer) {
    const LayerTimes times = timing.times({layer, layer + 1});
    heaviest = std::max(heaviest, times.passes.in_step(outline));
    busy += times.passes.in_step(outline);
    link += slots * (times.gather_forward + times.gather_backward) + outline.rounds.count() * times.exchange;
    update += times.update;
  }
  return timing.seconds(std::max(heaviest, std::max(busy, link) / outline.stages) + update / outline.stages);
}

}  // namespace baton
