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

// Ticks to a unit of cost, so that a micro-batch takes about 2^32 of them whatever the unit. A power of two
// keeps costs that are whole numbers in their exact proportions.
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

// What a run of layers takes of a rank at the assumed rates.
struct Load {
  Ticks passes;                // With the waits for the layers' peers.
  int64_t gather_forward = 0;  // These three occupy the link to the replicas, beside the passes.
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
class Clock {
 public:
  Clock(const Config& config, const ModelSizes& model, const Plan& plan)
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

  Load load(const LayerRange& layers) const {
    Load load{ticks_of(layers.of(model_.specs), scale_)};
    for (int layer = layers.begin; layer < layers.end; ++layer) {
      const LayerSpec& spec = model_.specs[layer];
      const int64_t wait = wait_for(traffic_of_pass(spec, spec.tensor_traffic), rates_.node_bytes) +
                           wait_for(traffic_of_pass(spec, spec.expert_traffic), rates_.link_bytes);
      const ParameterTraffic traffic(config_, model_, plan_, layer);
      load.passes.forward += wait;
      load.gather_forward += transfer(traffic.per_pass);
      if (spec.frozen) continue;
      if (is_recomputable(spec)) load.passes.recompute += wait;
      load.passes.backward_input += wait;
      load.gather_backward += transfer(traffic.per_pass);
      load.exchange += transfer(traffic.per_round);
      load.update += update(traffic);
    }
    return load;
  }

 private:
  int64_t ticks(int64_t bytes, double rate) const {
    return std::llround(static_cast<double>(bytes) / rate / tick_);
  }

  int64_t wait_for(const LayerTraffic& traffic, double rate) const {
    return ticks(traffic.bytes, rate) + traffic.exchanges * std::llround(rates_.latency / tick_);
  }

  // The optimizer's pass over its tensors, which hides offload's copies, and the gathering of its results.
  int64_t update(const ParameterTraffic& traffic) const {
    const int64_t touched = traffic.updated * (4 + 8 * (1 + config_.optimizer.state_count()));
    return ticks(touched, plan_.offloads_optimizer ? rates_.host_bytes : rates_.memory_bytes) +
           transfer(traffic.per_step);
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
  const Clock clock(config, model, plan);
  Costs costs;
  std::vector<Load> loads;  // By chunk.
  std::vector<int64_t> updates(plan.stages);
  for (int chunk = 0; chunk < plan.schedule.chunks(); ++chunk) {
    const LayerRange& layers = plan.chunks[chunk];
    costs.transfer.push_back(clock.transfer(layers.of(model.specs).back().memory.output));
    updates[plan.schedule.rank_of_chunk[chunk]] += loads.emplace_back(clock.load(layers)).update;
  }
  costs.task = [&](const Task& task) { return loads[task.chunk].of(task, plan); };
  return clock.seconds(simulate(plan.schedule, costs).length + std::ranges::max(updates));
}

double slot_seconds(const Config& config, const ModelSizes& model, const Plan& plan) {
  const Clock clock(config, model, plan);
  std::vector<int64_t> busy(plan.stages);
  for (int chunk = 0; chunk < plan.schedule.chunks(); ++chunk) {
    const Load load = clock.load(plan.chunks[chunk]);
    for (const Pass pass : {Pass::Forward, Pass::Backward})
      busy[plan.schedule.rank_of_chunk[chunk]] += load.of({pass, chunk, 0}, plan);
  }
  return clock.seconds(std::ranges::max(busy));
}

double step_seconds_bound(const Config& config, const ModelSizes& model, const Plan& outline) {
  const Clock clock(config, model, outline);
  const int64_t slots = outline.rounds.slots();
  int64_t heaviest = 0;
  int64_t busy = 0;
  int64_t link = 0;
  int64_t update = 0;
  for (int layer = 0; layer < std::ssize(model.specs); ++layer) {
    const Load load = clock.load({layer, layer + 1});
    heaviest = std::max(heaviest, load.passes.in_step(outline));
    busy += load.passes.in_step(outline);
    link += slots * (load.gather_forward + load.gather_backward) + outline.rounds.count() * load.exchange;
    update += load.update;
  }
  return clock.seconds(std::max(heaviest, std::max(busy, link) / outline.stages) + update / outline.stages);
}

}  // namespace baton
