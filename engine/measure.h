#pragma once

#include <baton/step_result.h>

#include "engine/model.h"

namespace baton {

// What a step's sums are divided by.
struct Divisors {
  double tokens = 1;
  double micro_batches = 1;  // Those that are not empty.
  double loss_scale = 1;
};

// Finds a step's loss, gradient norm and statistics from what the pipeline and `GradientReducer::finish`
// gave, with the step's one wait for the device. All ranks call it together.
StepResult measure_step(const Model& model, const std::vector<MicroBatchMetrics>& metrics,
                        const Tensors& gradients, const Divisors& divisors);

}  // namespace baton
