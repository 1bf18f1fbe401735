#pragma once

#include <baton/model_config.h>

#include "checkpointing/shape.h"

namespace baton {

// The name and whole shape of every weight that the model's layers declare. Builds no tensor.
TensorShapes weight_shapes(const ModelConfig& model);

}  // namespace baton
