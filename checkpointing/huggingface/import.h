#pragma once

#include <filesystem>
#include <memory>

#include "checkpointing/stored_model.h"

namespace baton {

// Opens the weights of a Hugging Face folder under Baton's names. `model` was read from its config.json, and
// `shapes` are those of that model's weights. Throws InputError if the folder holds other tensors.
std::unique_ptr<TensorSource> open_hf_tensors(const std::filesystem::path& folder, const ModelConfig& model,
                                              const TensorShapes& shapes);

}  // namespace baton
