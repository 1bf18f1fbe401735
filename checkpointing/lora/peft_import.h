#pragma once

// Reads the folder that `peft` saves for a LoRA adapter. Everything here throws InputError.

#include <filesystem>
#include <memory>
#include <optional>

#include "checkpointing/stored_model.h"

namespace baton {

// The base that a PEFT folder names, or nothing for any other folder. Its `hub_commit` may be any revision.
// Refuses, by name, each option of PEFT's that Baton lacks.
std::optional<BaseRecord> read_peft_base(const std::filesystem::path& folder);

// The model that the adapter makes of `base`.
ModelConfig read_peft_model(const std::filesystem::path& folder, const ModelConfig& base);

// The adapter's own tensors. `shapes` are those of all of the model's weights.
std::unique_ptr<TensorSource> open_peft_tensors(const std::filesystem::path& folder, const ModelConfig& model,
                                                const TensorShapes& shapes);

}  // namespace baton
