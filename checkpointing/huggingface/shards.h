#pragma once

// The files that hold a Hugging Face folder's weights: model.safetensors, or shards and their index.

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "checkpointing/safetensors_reader.h"

namespace baton {

inline constexpr std::string_view kHfWeightsName = "model.safetensors";
inline constexpr std::string_view kHfIndexName = "model.safetensors.index.json";

// Every tensor of the folder, by its stored name. Throws InputError.
std::map<std::string, StoredTensor> read_hf_shards(const std::filesystem::path& folder);

// `shard` counts from 0.
std::string hf_shard_name(size_t shard, size_t shards);

std::string hf_index_text(const std::map<std::string, std::string>& file_of_tensor, int64_t total_bytes);

}  // namespace baton
