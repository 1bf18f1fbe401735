#pragma once

// Reads the tensors that transformers or peft saved under Baton's names and in its layout.

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "checkpointing/huggingface/tensor_layout.h"
#include "checkpointing/safetensors_reader.h"
#include "checkpointing/stored_model.h"
#include "configs/models/hf_architecture.h"

namespace baton {

using StoredTensors = std::map<std::string, StoredTensor>;

bool same_values(const StoredTensor& a, const StoredTensor& b);

// A tensor's name in the language model by itself, or nothing if it belongs to another part.
std::optional<std::string> name_in_language_model(const std::string& stored, const HfMultimodal& multimodal);

// Those of Baton's tensors that `layout` has, with their shapes from `shapes`. Throws InputError unless
// `stored` is exactly what `layout` lists.
std::unique_ptr<TensorSource> map_tensors(const std::filesystem::path& folder, StoredTensors stored,
                                          const std::vector<HfTensor>& layout, const TensorShapes& shapes);

}  // namespace baton
