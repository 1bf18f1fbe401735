#pragma once

#include <baton/model_config.h>

#include "checkpointing/stored_model.h"

namespace baton {

// The name and whole shape of every weight that the model's layers declare. Builds no tensor.
TensorShapes weight_shapes(const ModelConfig& model);

// The weights with which a run of this seed starts. They are drawn as they are read.
std::unique_ptr<TensorSource> initial_tensors(const ModelConfig& model, uint64_t seed);

}  // namespace baton
