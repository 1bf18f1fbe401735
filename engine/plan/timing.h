#pragma once

// How long a plan's step takes.

#include <span>
#include <vector>

#include "engine/plan/model_sizes.h"
#include "engine/schedule/simulator.h"

namespace baton {

// Each layer's work in one step, recomputation included, as integers in an arbitrary unit. Reads only the
// plan's rounds and recomputation.
std::vector<int64_t> step_work(std::span<const LayerSpec> specs, const Plan& plan);

// Each stage's fraction of that work.
std::vector<double> cost_shares(std::span<const LayerSpec> specs, const Plan& plan);

// The schedule with the layers' costs and free transfers, in the unit of `step_work`. It assumes nothing
// about the hardware, so every machine finds the same order, bubble and `auto` schedule.
Timeline compute_timeline(std::span<const LayerSpec> specs, const Plan& plan);

// The hardware that step times assume: a data-centre GPU, or a CPU core if the config's device is cpu.
struct HardwareRates {
  double operations = 0;    // Per second, in the config's precision.
  double memory_bytes = 0;  // Per second, between a device and its memory.
  double link_bytes = 0;    // Per second, from one rank to others.
  double idle_tokens = 0;   // Moving the weights costs each micro-batch as much as this many more tokens.
  double node_bytes = 0;    // Per second, from one rank to others on its node.
  double host_bytes = 0;    // Per second, between a GPU and the host, and for a rank in host memory.
  double latency = 0;       // Seconds added to each tensor-parallel or expert-parallel collective.
};
HardwareRates assumed_rates(const Config& config);

// A whole step at the assumed rates: passes with their traffic, gradient exchange and the update. The specs'
// costs must be floating-point operations.
double step_seconds(const Config& config, const ModelSizes& model, const Plan& plan);

// The time that the busiest rank spends on the first micro-batch. This is the pipeline's pace in the steady
// state.
double slot_seconds(const Config& config, const ModelSizes& model, const Plan& plan);

// A lower bound on `step_seconds`, for every schedule and partition that could be added to `outline`.
double step_seconds_bound(const Config& config, const ModelSizes& model, const Plan& outline);

}  // namespace baton
