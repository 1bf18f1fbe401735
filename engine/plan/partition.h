#pragma once

#include <span>
#include <vector>

#include "engine/plan/model_sizes.h"

namespace baton {

// Refuses more stages or chunks than there are units, naming the nearest layout that works.
void require_enough_units(const Config& config, std::span<const LayerSpec> specs, int64_t ranks);

// The layers of each chunk of the plan's schedule, by `pipeline.partition`. Refuses a list or a weight that
// does not suit the model, naming the nearest that does.
std::vector<LayerRange> partition(const Config& config, const ModelSizes& model, const Plan& plan);

// Divides a chunk into segments for activation checkpointing: runs of `interval` recomputable blocks, and
// every other layer by itself.
std::vector<Segment> make_segments(std::span<const LayerSpec> specs, const LayerRange& chunk,
                                   int64_t interval);

}  // namespace baton
