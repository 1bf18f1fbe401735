#pragma once

#include <string>
#include <vector>

#include "configs/reading/setting_tree.h"

namespace baton {

struct ConfigText {
  std::string origin;
  std::string bytes;
};

// Reads files and "a.b=VALUE" overrides in any dialect into a tree of native keys.
SettingTree merge_layers(const std::vector<ConfigText>& files, const std::vector<std::string>& overrides);

}  // namespace baton
