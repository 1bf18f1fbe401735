#pragma once

#include <optional>

#include "configs/reading/setting_tree.h"
#include "configs/settings.h"

namespace baton {

// Implements `Settings::to_config`: converts each value to its field's type, fills in the defaults and checks
// the rules between keys. The dialects must already have been translated into native keys.
Config type_settings(const SettingTree& tree, const Notify& notify, const std::optional<ModelConfig>& base,
                     ModelSection section, const Notify& notify_last = {});

}  // namespace baton
