#pragma once

// Which layers of a GGUF file have the sliding window.

#include <cstdint>
#include <optional>
#include <vector>

#include "checkpointing/gguf/architecture.h"

namespace baton::gguf {

// Whether, within `max_positions`, a window changes what any layer sees or how it rotates.
bool window_matters(const ModelConfig& model);

// An entry for each of the file's layers. llama.cpp crashes if all have the window, so such a model gets one
// more layer, without it. That layer's weights are zeros, so it adds nothing to the residual stream.
std::vector<bool> windowed_layers(const Architecture& graph, const ModelConfig& model);

// The n for which exactly every nth of these layers lacks the window.
std::optional<int64_t> window_period(const std::vector<bool>& layers);

}  // namespace baton::gguf
