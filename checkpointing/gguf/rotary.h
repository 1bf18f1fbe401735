#pragma once

// Rotary scaling in llama.cpp's terms. It computes linear scaling, and YaRN with the paper's constants, from
// keys. Every other scaling is given to it as a tensor of factors, each of which divides one frequency.

#include <baton/model_config.h>

#include <map>
#include <string>
#include <vector>

namespace baton::gguf {

bool needs_rotary_factors(const RotaryScaling& scaling);

// The model's factor tensors by name, or none.
std::map<std::string, std::vector<float>> rotary_factors(const ModelConfig& model);

// What llama.cpp must multiply the rotated channels by, beyond what its own YaRN does.
float rotary_magnitude(const RotaryScaling& scaling);

}  // namespace baton::gguf
