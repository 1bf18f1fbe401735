#include "engine/plan/layer_times.h"

#include <algorithm>
#include <numeric>

#include "engine/plan/traffic.h"

namespace baton {
namespace {

// A sum reads its two terms, and writes one of them.
constexpr double kPassesOfASum = 3;

}  // namespace

Seconds& Seconds::operator+=(const Seconds& other) {
  std::ranges::transform(by_cause, other.by_cause, by_cause.begin(), std::plus());
  return *this;
}

double Seconds::total() const { return std::accumulate(by_cause.begin(), by_cause.end(), 0.0); }

ReplicaSeconds& ReplicaSeconds::operator+=(const ReplicaSeconds& other) {
  exposed += other.exposed;
  overlapped += other.overlapped;
  return *this;
}

LayerTimes& LayerTimes::operator+=(const LayerTimes& other) {
  forward += other.forward;
  recomputation += other.recomputation;
  backward_input += other.backward_input;
  backward_weight += other.backward_weight;
  accumulation += other.accumulation;
  forward_gather += other.forward_gather;
  backward_gather += other.backward_gather;
  reduction += other.reduction;
  updated_gather += other.updated_gather;
  update += other.update;
  return *this;
}

LayerTimer::LayerTimer(const Config& config, const ModelSizes& model, const Plan& plan,
                       const HardwareRates& hardware)
    : config_(config),
      model_(model),
      plan_(plan),
      hardware_(hardware),
      threads_(static_cast<double>(hardware.threads(config, plan.ranks()))),
      kernels_(hardware.kernels_in(config.precision)),
      memory_bandwidth_(threads_ * hardware.memory_bandwidth),
      links_(hardware, plan),
      tensor_(links_.tensor()),
      sequence_(links_.all_to_all(plan.sequence_size)),
      experts_(links_.all_to_all(plan.expert_size)),
      replicas_(links_.data_parallel(1)),
      expert_replicas_(plan.expert_size > 1 ? links_.data_parallel(plan.expert_size) : replicas_) {
  for (double* rate : {&kernels_.matmuls, &kernels_.attention, &kernels_.elementwise}) *rate *= threads_;
  if (!config.deterministic) kernels_.attention *= hardware.nondeterministic_attention_speedup;
}

double LayerTimer::compute_seconds(const Work& work) const {
  const double kernels = work.matmuls / kernels_.matmuls + work.attention / kernels_.attention +
                         work.elementwise / kernels_.elementwise + memory_seconds(work.weight_bytes);
  const double launches = work.products * hardware_.launch_seconds;
  return hardware_.is_gpu ? std::max(kernels, launches) : kernels + launches;
}

// Offload's copies overlap the update on the host.
double LayerTimer::update_seconds(double bytes) const {
  return plan_.offloads_optimizer ? bytes / hardware_.host_bandwidth : memory_seconds(bytes);
}

// In one pass. A layer's cost has the copies around its all-to-alls, but not the sums of its all-reduces.
Seconds LayerTimer::wait_for_peers(const LayerSpec& spec) const {
  const LayerTraffic reduced = traffic_of_pass(spec, spec.tensor_traffic);
  Seconds seconds;
  seconds[TimeCause::Tensor] =
      tensor_.seconds(reduced) + memory_seconds(kPassesOfASum * static_cast<double>(reduced.bytes));
  seconds[TimeCause::Sequence] = sequence_.seconds(traffic_of_pass(spec, spec.sequence_traffic));
  seconds[TimeCause::Experts] = experts_.seconds(traffic_of_pass(spec, spec.expert_traffic));
  return seconds;
}

ReplicaSeconds LayerTimer::among_replicas(const Route& route, int64_t bytes) const {
  if (bytes == 0) return {};
  const double copying = hardware_.is_gpu ? 0 : static_cast<double>(bytes) * route.node;
  return {copying, route.seconds({1, bytes}) - copying};
}

void LayerTimer::time_parameters(int layer, LayerTimes& times) const {
  double gradient_bytes = 0;
  double shard_bytes = 0;
  bool has_experts = false;
  for (const int index : model_.buckets_of[layer]) {
    const BucketSize& bucket = model_.buckets[index];
    has_experts = has_experts || bucket.per_expert;
    if (!bucket.trains()) continue;
    gradient_bytes += 4 * static_cast<double>(bucket.elements);
    shard_bytes += 4 * static_cast<double>(bucket.shard(plan_));
  }
  const ParameterTraffic traffic(config_, model_, plan_, layer);
  const auto& [reduce_scatter, all_gather] = has_experts ? expert_replicas_ : replicas_;
  times.forward_gather = among_replicas(all_gather, traffic.per_pass);
  if (model_.specs[layer].frozen) return;
  times.backward_gather = times.forward_gather;

  const Rounds& rounds = plan_.rounds;
  const double own_sums = 1 - static_cast<double>(rounds.reductions()) / static_cast<double>(rounds.count());
  times.accumulation = memory_seconds(gradient_bytes * (1 + own_sums * kPassesOfASum));
  times.reduction = among_replicas(reduce_scatter, traffic.per_reduction);
  times.reduction.exposed += memory_seconds(kPassesOfASum * static_cast<double>(traffic.per_reduction));

  // Without ZeRO it is the summed gradients that are gathered, and the update waits for them.
  const ReplicaSeconds gather = among_replicas(all_gather, traffic.per_step);
  if (plan_.shards_optimizer) {
    times.updated_gather = gather;
  } else {
    times.update[TimeCause::DataParallel] = gather.total();
  }

  // The gradient norm reads the rank's shard.
  times.update[TimeCause::Update] = memory_seconds(shard_bytes) +
                                    update_seconds(static_cast<double>(traffic.touched_bytes)) +
                                    traffic.muon_operations / kernels_.matmuls;
  if (traffic.muon_to_replicas > 0)
    times.update[TimeCause::Update] +=
        links_.all_to_all(plan_.replicas).seconds({2, traffic.muon_to_replicas});
  if (traffic.muon_to_tensor_ranks > 0)
    times.update[TimeCause::Update] += tensor_.seconds({2, traffic.muon_to_tensor_ranks});
}

LayerTimes LayerTimer::time(int layer) const {
  const LayerSpec& spec = model_.specs[layer];
  const LayerWork work = layer_work(config_, model_.specs, layer);
  const Seconds waits = wait_for_peers(spec);
  LayerTimes times{.forward = waits};
  times.forward[TimeCause::Compute] = compute_seconds(work.forward);
  if (is_recomputable(spec)) times.recomputation[TimeCause::Recomputation] = times.forward.total();
  if (!spec.frozen) times.backward_input = waits;
  times.backward_input[TimeCause::Compute] = compute_seconds(work.backward_input);
  times.backward_weight[TimeCause::Compute] = compute_seconds(work.backward_weight);
  time_parameters(layer, times);
  return times;
}

// It adds up the gradients of all users. Only the first of them has the update in its own times, but every
// stage makes it.
double LayerTimer::shared_seconds(const BucketSize& bucket, std::span<const int> stages, int stage) const {
  const int64_t bytes = 4 * bucket.shard(plan_);
  double seconds = memory_seconds(kPassesOfASum * static_cast<double>(bytes * (std::ssize(stages) - 1)));
  for (const int other : stages) seconds += links_.between_stages(other, stage).seconds({1, bytes});
  if (stage == stages.front()) return seconds;
  return seconds + update_seconds(static_cast<double>(bucket.update_bytes(plan_)));
}

}  // namespace baton
