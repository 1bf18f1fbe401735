#pragma once

// The executor's tensor memory, predicted.

#include <vector>

#include "engine/plan/model_sizes.h"

namespace baton {

// What a rank holds all step long for the parameters of `layer`. Reads only what `outline_plan` fills in.
int64_t resident_bytes(const Config& config, const ModelSizes& model, const Plan& plan, size_t layer);

// What a micro-batch in flight holds in `layer`. A recomputed segment's input is spread over its layers.
int64_t held_bytes(const Config& config, std::span<const LayerSpec> specs, size_t layer);

// No schedule, partition or recomputation interval that completes `outline` gives its fullest rank less.
int64_t peak_bytes_bound(const Config& config, const ModelSizes& model, const Plan& outline);

// By stage, what a rank holds on its device at the fullest moment of a step.
std::vector<RankMemory> predict_memory(const Config& config, const ModelSizes& model, const Plan& plan);

// By stage, what a rank on a GPU holds in the host's memory besides.
std::vector<int64_t> predict_host_memory(const Config& config, const ModelSizes& model, const Plan& plan);

}  // namespace baton
