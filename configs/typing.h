#pragma once

#include <optional>

#include "configs/reading/setting_tree.h"
#include "configs/settings.h"

namespace baton {

// `Settings::to_config`, for a tree that holds only native keys.
Config type_settings(const SettingTree& tree, const Notify& notify, const std::optional<ModelConfig>& base,
                     ModelSection section, const Notify& notify_last = {});

}  // namespace baton
