#pragma once

#include "engine/model.h"
#include "engine/step_result.h"

namespace baton {

// Finds a step's loss, gradient norm and statistics from what the pipeline and `Gradients::finish` gave, with
// the step's one wait for the device. `tokens` divides the loss and `loss_scale` the gradients. All ranks
// call it together.
StepResult measure_step(const Model& model, const std::vector<Readings>& readings, const Tensors& gradients,
                        int64_t tokens, double loss_scale);

}  // namespace baton
