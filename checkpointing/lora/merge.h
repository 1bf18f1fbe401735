#pragma once

#include <memory>

#include "checkpointing/stored_model.h"

namespace baton {

// The weights of `without_lora(model.model)` that compute what `model` does: each adapted matrix is
// W + scale x B A. W is rounded as lora.base_dtype rounded it, since that is what the adapter was trained on.
std::unique_ptr<TensorSource> open_merged_tensors(const StoredModel& model, const WeightShapesOf& shapes_of);

}  // namespace baton
