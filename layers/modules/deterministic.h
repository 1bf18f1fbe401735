#pragma once

#include <baton/config.h>
#include <baton/spec.h>

namespace baton::modules {

// Runs a user's layer with ATen's deterministic algorithms, without which its bits would vary from run to
// run. An operator that has no such algorithm is refused by name. If the config's `deterministic` is false,
// the spec is returned unchanged.
LayerSpec with_determinism(LayerSpec spec, const Config& config);

}  // namespace baton::modules
