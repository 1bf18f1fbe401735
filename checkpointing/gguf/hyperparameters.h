#pragma once

// The keys of a GGUF file that give the model's sizes and constants, each under the architecture's name.

#include "checkpointing/gguf/architecture.h"
#include "checkpointing/gguf/header.h"

namespace baton::gguf {

Metadata hyperparameters(const Architecture& graph, const ModelConfig& model);

}  // namespace baton::gguf
