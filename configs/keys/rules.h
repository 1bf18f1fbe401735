#pragma once

// The rules that involve several keys: defaults that follow from other keys, and combinations that are
// refused.

#include <baton/config.h>

#include <optional>

#include "configs/reading/setting_tree.h"

namespace baton {

// `tree` tells which keys were given, and where. `base` is the model of `init_from`.
void apply_model_rules(ModelConfig& model, const SettingTree& tree, const std::optional<ModelConfig>& base);
void apply_lora_rules(Config& config, const SettingTree& tree, const std::optional<ModelConfig>& base,
                      Notices& notices);
void apply_run_rules(Config& config, const SettingTree& tree, Notices& notices);

constexpr int64_t round_up_to(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace baton
