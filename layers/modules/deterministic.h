#pragma once

#include <baton/config.h>
#include <baton/spec.h>

namespace baton::modules {

// Runs a program's own layer with ATen's deterministic algorithms, without which its bits would vary from one
// run to the next. An operator that has no such algorithm is refused by name, unless the config gives up the
// same bits.
LayerSpec with_determinism(LayerSpec spec, const Config& config);

}  // namespace baton::modules
