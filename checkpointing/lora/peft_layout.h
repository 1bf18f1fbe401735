#pragma once

// The files of a PEFT folder, and where Baton's trained tensors lie in them.

#include <string_view>
#include <vector>

#include "checkpointing/huggingface/tensor_layout.h"

namespace baton {

inline constexpr std::string_view kPeftConfigName = "adapter_config.json";
inline constexpr std::string_view kPeftWeightsName = "adapter_model.safetensors";

// Baton's exports also record what PEFT's config has no keys for: the `weights_digest` of the base, and a
// `config` with the model as it was trained.
inline constexpr std::string_view kPeftBaseRecordName = "baton_base.json";

// Every tensor's name in the file starts with this. The names below leave it out.
inline constexpr std::string_view kPeftPrefix = "base_model.model.";

// The adapters, and the modules that are trained whole. `shapes` are those of all of the model's weights.
std::vector<HfTensor> peft_tensors(const ModelConfig& model, const TensorShapes& shapes);

}  // namespace baton
