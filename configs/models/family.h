#pragma once

// A model family is what `model.type` names. It is only data: defaults for the fields of ModelConfig, and the
// names that other programs give to its settings and tensors. The layers read those fields, never the family.
//
// To add a family, write one file in this folder and add its name to families.inc.

#include <baton/model_config.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "configs/models/hf_architecture.h"

namespace baton {

// The default `intermediate_size` is hidden_size x numerator / denominator, rounded up to a multiple of
// `multiple`.
struct MlpRatio {
  int64_t numerator = 4;
  int64_t denominator = 1;
  int64_t multiple = 1;

  bool operator==(const MlpRatio&) const = default;
};

struct ModelFamily {
  std::string_view name;  // The value of `model.type`, and of `model_type` in transformers' config.json.
  ModelConfig defaults;   // For the keys that a Baton config leaves out. A size of 0 has no fixed default.
  MlpRatio mlp_ratio;
  std::optional<HfArchitecture> transformers;  // Empty if transformers has no such architecture.
};

std::span<const ModelFamily> model_families();
std::span<const std::string_view> model_family_names();

// Throws Error unless `name` is one of `model_family_names`.
const ModelFamily& model_family(std::string_view name);

// The family's defaults, with `type` set to its name.
ModelConfig model_defaults(std::string_view name);

}  // namespace baton
