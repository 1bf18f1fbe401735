#pragma once

#include "engine/plan/model_sizes.h"

namespace baton {

// The bytes of a layer's input, or of its gradient. The first layer's input is not counted.
inline int64_t input_bytes(std::span<const LayerSpec> specs, size_t layer) {
  return layer == 0 ? 0 : specs[layer - 1].memory.output;
}

// Follows one stage's program from `resident`, allocating and freeing as the executor does, and returns the
// fullest moment.
RankMemory replay_stage(const Config& config, const ModelSizes& model, const Plan& plan, int stage,
                        const RankMemory& resident);

}  // namespace baton
