#pragma once

#include <filesystem>

#include "checkpointing/stored_model.h"

namespace baton {

// Whether the Hugging Face `folder` holds the weights of `model`, or of another checkpoint that its run still
// keeps, as they round to the folder's dtype. Such an export can be made again, so replacing it loses
// nothing.
bool is_export_of(const std::filesystem::path& folder, const StoredModel& model,
                  const WeightShapesOf& shapes_of);

}  // namespace baton
