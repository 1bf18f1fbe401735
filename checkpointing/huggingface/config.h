#pragma once

// The config.json of a Hugging Face folder, in the spellings of transformers 4 and 5.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "checkpointing/floats.h"
#include "configs/models/family.h"

namespace baton {

inline constexpr std::string_view kHfConfigName = "config.json";

// Returns nothing if the file is absent or has no model_type, which is the case for a Baton run's
// config.json. Throws InputError, naming any setting whose maths Baton does not have.
std::optional<ModelConfig> read_hf_config(const std::filesystem::path& folder, const Notify& notify = {});

// Whether the folder holds a model for text and images, of which `family` is the language model.
bool is_multimodal_folder(const std::filesystem::path& folder, const ModelFamily& family);

// The family whose architecture in transformers computes what `original` does. If several do, it is the
// model's own, or else the first. If none does, throws InputError, naming the settings that would have to
// change.
const ModelFamily& choose_export_family(const ModelConfig& original);

struct HfTokenIds {
  std::optional<int64_t> begin;
  std::vector<int64_t> end;  // Any of them ends generation.
  std::optional<int64_t> padding;
};

std::string hf_config_text(const ModelFamily& family, const ModelConfig& model, FloatFormat format,
                           const HfTokenIds& tokens);
std::string hf_generation_config_text(const HfTokenIds& tokens);

}  // namespace baton
