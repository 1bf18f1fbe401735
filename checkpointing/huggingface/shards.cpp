#include "checkpointing/huggingface/shards.h"

#include <nlohmann/json.hpp>
#include <set>

#include "checkpointing/json.h"

namespace baton {

namespace fs = std::filesystem;

namespace {

[[noreturn]] void refuse_missing_weights(const fs::path& folder) {
  for (const std::string& name : list_folder(folder)) {
    const bool pickled = name.starts_with("pytorch_model") || name.ends_with(".pt") || name.ends_with(".pth");
    if (!pickled) continue;
    throw InputError(
        "{} holds only pickled weights ({}), which Baton does not read: unpickling runs code. Make "
        "safetensors of them in Python, with "
        "transformers.AutoModelForCausalLM.from_pretrained(FOLDER).save_pretrained(NEW_FOLDER).",
        folder.string(), name);
  }
  throw InputError("{} holds no weights: it has neither {} nor {}.", folder.string(), kHfWeightsName,
                   kHfIndexName);
}

// Where a folder has both forms, transformers too takes the single file.
std::set<std::string> weight_files(const fs::path& folder) {
  if (is_taken(folder / kHfWeightsName)) return {std::string(kHfWeightsName)};
  const std::string index = folder / kHfIndexName;
  if (!is_taken(index)) refuse_missing_weights(folder);
  Json json = read_json_object(index);
  const Json& weight_map = json["weight_map"];
  if (!weight_map.is_object()) throw InputError("{} has no weight_map.", index);
  std::set<std::string> names;
  for (const Json& name : weight_map) {
    if (!name.is_string() || !is_plain_file_name(name.get<std::string>())) {
      throw InputError("{} lists {}, which is not a file in its folder.", index, quote(name));
    }
    names.insert(name.get<std::string>());
  }
  return names;
}

}  // namespace

std::map<std::string, StoredTensor> read_hf_shards(const fs::path& folder) {
  std::map<std::string, StoredTensor> tensors;
  for (const std::string& name : weight_files(folder)) {
    const SafetensorsContents contents = read_safetensors_header(PosixReader(folder / name));
    for (const StoredTensor& tensor : contents.tensors) {
      if (const auto [first, fresh] = tensors.emplace(tensor.name, tensor); !fresh) {
        throw InputError("{} is in both {} and {}.", quote(tensor.name), first->second.path.string(), name);
      }
    }
  }
  return tensors;
}

std::string hf_shard_name(size_t shard, size_t shards) {
  if (shards == 1) return std::string(kHfWeightsName);
  return fmt::format("model-{:05}-of-{:05}.safetensors", shard + 1, shards);
}

std::string hf_index_text(const std::map<std::string, std::string>& file_of_tensor, int64_t total_bytes) {
  Json index;
  index["metadata"]["total_size"] = total_bytes;
  index["weight_map"] = file_of_tensor;
  return json_file_text(index);
}

}  // namespace baton
