#pragma once

// A config is merged from layers: first the files, in order, and then each --set. A later layer overrides an
// earlier one. These layers have nothing to do with the model's.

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
