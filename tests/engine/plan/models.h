#pragma once

#include <vector>

#include "engine/plan/plan.h"

namespace baton::testing {

// A small model, trained on micro-batches of one sample.
Config layout(int64_t stages, ScheduleKind schedule, int64_t micro_batches, int64_t groups = 1);

// A GPT of the config's shape by the textbook formulas, with blocks in halves unless the residual is
// parallel.
std::vector<LayerSpec> textbook_gpt(const Config& config);

// Blocks whose three passes each cost 1, with 1,000 parameters and an output of 10 bytes.
std::vector<LayerSpec> plain_blocks(int count);

// Marks the first `layers`, and leaves their costs and sizes as they are.
void freeze(std::vector<LayerSpec>& specs, int layers);

// Fails the test on a notice.
Plan quiet_plan(const Config& config, std::span<const LayerSpec> specs, int64_t ranks,
                int64_t device_memory = 0);

std::vector<int> unit_counts(const Plan& plan);

}  // namespace baton::testing
