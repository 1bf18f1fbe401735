#pragma once

// fp16's loss scale, by DeepSpeed's rules. Every rank sees the same verdict on each step, so each keeps its
// own.

#include <baton/optimizer_config.h>

#include "checkpointing/manifest.h"

namespace baton {

// Sets the scale of a run that has none yet, or whose scale is fixed.
void start_loss_scale(const LossScaleConfig& config, RunState& state);

void count_clean_step(const LossScaleConfig& config, RunState& state);

// Returns false if the scale was already as low as it may go.
bool count_overflow(const LossScaleConfig& config, RunState& state);

}  // namespace baton
