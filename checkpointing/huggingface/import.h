#pragma once

#include <filesystem>
#include <memory>

#include "checkpointing/stored_model.h"

namespace baton {

// The weights of a Hugging Face folder, whose config gave `model`. Throws InputError.
std::unique_ptr<TensorSource> open_hf_tensors(const std::filesystem::path& folder, const ModelConfig& model);

}  // namespace baton
