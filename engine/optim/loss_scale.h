#pragma once

// fp16's loss scale, by DeepSpeed's rules. All ranks see the same overflows, so each updates its own copy of
// the scale.

#include <baton/optimizer_config.h>

#include "checkpointing/manifest.h"

namespace baton {

// Sets the scale of a run that has none yet, or whose scale is fixed.
void start_loss_scale(const LossScaleConfig& config, RunState& state);

void count_clean_step(const LossScaleConfig& config, RunState& state);

// Returns false if the scale is fixed, or was already at its minimum.
bool count_overflow(const LossScaleConfig& config, RunState& state);

}  // namespace baton
