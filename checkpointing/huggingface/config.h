#pragma once

// The config.json of a Hugging Face folder, in the spellings of transformers 4 and 5.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "checkpointing/floats.h"
#include "checkpointing/huggingface/architectures.h"

namespace baton {

inline constexpr std::string_view kHfConfigName = "config.json";

// Nothing if the file is absent or has no model_type, as a run's own config.json has none. The result's
// `type` is the model_type. Throws InputError, naming any setting whose maths Baton does not have.
std::optional<ModelConfig> read_hf_config(const std::filesystem::path& folder);

// The architecture that computes what `model` does. Throws InputError, naming the settings in the way.
const HfArchitecture& choose_hf_architecture(const ModelConfig& model);

struct HfTokenIds {
  std::optional<int64_t> begin_of_text;
  std::optional<int64_t> end_of_text;
};

std::string hf_config_text(const HfArchitecture& architecture, const ModelConfig& model, FloatFormat format,
                           const HfTokenIds& tokens);
std::string hf_generation_config_text(const HfTokenIds& tokens);

}  // namespace baton
