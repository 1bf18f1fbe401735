#pragma once

#include "configs/dialects/dialect.h"

namespace baton {

// Deals with the `Translated` rows of deepspeed_keys.cpp, and with "auto".
void translate_deepspeed(SettingTree& tree, const DialectFiles& files);

inline constexpr std::string_view kOffloadKey = "zero_optimization.offload_optimizer.device";
inline constexpr std::string_view kNoNvme = "Baton offloads to host memory, and not to NVMe";

}  // namespace baton
