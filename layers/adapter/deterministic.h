#pragma once

#include "configs/config.h"
#include "layers/spec.h"

namespace baton::adapter {

// Runs a program's own layer with ATen's deterministic algorithms, without which its bits would vary from one
// run to the next. An operator that has no such algorithm is refused by name, unless the config gives up the
// same bits.
LayerSpec with_determinism(LayerSpec spec, const Config& config);

}  // namespace baton::adapter
