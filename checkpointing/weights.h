#pragma once

#include <filesystem>

#include "checkpointing/shape.h"
#include <baton/model_config.h>

namespace baton {

// The weights of a model, under Baton's names.
TensorShapes weight_shapes(const ModelConfig& model);

// Throws InputError, naming the tensors that are missing, unexpected or of another shape.
void check_shapes(const TensorShapes& found, const TensorShapes& expected,
                  const std::filesystem::path& folder);

}  // namespace baton
