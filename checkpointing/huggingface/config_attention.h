#pragma once

// The keys of config.json that describe attention in the same way for every architecture: the rotary
// frequencies, and which layers have the sliding window. The model's sizes must be known before they are
// read.

#include "checkpointing/huggingface/config_reader.h"

namespace baton {

void read_rotary(const HfArchitecture& architecture, const ConfigReader& config, ModelConfig& model);
void write_rotary(const HfArchitecture& architecture, const ModelConfig& model, Json& config);

void read_layer_types(const HfArchitecture& architecture, const ConfigReader& config, ModelConfig& model);
void write_layer_types(const HfArchitecture& architecture, const ModelConfig& model, Json& config);

}  // namespace baton
