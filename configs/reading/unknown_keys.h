#pragma once

#include <string_view>
#include <vector>

#include "configs/reading/setting_tree.h"

namespace baton {

// Refuses the first setting that is none of `names`, with the key that was probably meant. A name that ends
// in ".*" stands for everything below it. Between equally likely names, the earlier one is suggested.
// A setting that a later null removes may have any name.
void refuse_unknown_keys(const SettingTree& tree, const std::vector<std::string_view>& names);

}  // namespace baton
