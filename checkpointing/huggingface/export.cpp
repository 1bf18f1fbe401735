#include "checkpointing/huggingface/export.h"

#include <nlohmann/json.hpp>

#include "checkpointing/huggingface/config.h"
#include "checkpointing/huggingface/export_folder.h"
#include "checkpointing/huggingface/export_source.h"
#include "checkpointing/huggingface/shard_writer.h"
#include "checkpointing/huggingface/shards.h"
#include "checkpointing/json.h"
#include "checkpointing/lora/merge.h"
#include "configs/lora.h"

namespace baton {

namespace fs = std::filesystem;

namespace {

using Shard = std::vector<HfTensor>;

std::vector<Shard> cut_into_shards(const std::vector<HfTensor>& tensors, FloatFormat format, int64_t limit) {
  std::vector<Shard> shards;
  int64_t room = 0;
  for (const HfTensor& tensor : tensors) {
    const int64_t bytes = count_elements(tensor.shape) * bytes_of(format);
    if (bytes > room) {
      shards.emplace_back();
      room = limit;
    }
    shards.back().push_back(tensor);
    room -= bytes;
  }
  return shards;
}

std::string index_text(const std::vector<Shard>& shards, FloatFormat format) {
  std::map<std::string, std::string> file_of_tensor;
  int64_t total_bytes = 0;
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    for (const HfTensor& tensor : shards[shard]) {
      file_of_tensor[tensor.name] = hf_shard_name(shard, shards.size());
      total_bytes += count_elements(tensor.shape) * bytes_of(format);
    }
  }
  return hf_index_text(file_of_tensor, total_bytes);
}

// transformers refuses a padding id that the embedding has no row for.
HfTokenIds token_ids_of(const Json& generation, int64_t vocab_size) {
  const auto id_at = [&](const char* key) -> std::optional<int64_t> {
    const Json id = generation.value(key, Json());
    return id.is_number_unsigned() && id < vocab_size ? std::optional(id.get<int64_t>()) : std::nullopt;
  };
  HfTokenIds ids{.begin = id_at("bos_token_id"), .padding = id_at("pad_token_id")};
  for (const Json& id : generation.value("eos_token_id", Json())) ids.end.push_back(id.get<int64_t>());
  return ids;
}

}  // namespace

std::string export_model(const StoredModel& model, const WeightShapesOf& shapes_of, const std::string& run_id,
                         const std::map<std::string, std::string>& tokenizer_files, Precision precision,
                         const fs::path& out, const Notify& notify, int64_t shard_bytes) {
  const ModelConfig config = without_lora(model.model);
  const ModelFamily& family = choose_export_family(config);
  require_other_folder(model, out);
  const std::unique_ptr<TensorSource> source = open_merged_tensors(model, shapes_of);
  const FloatFormat format = format_of(precision);
  const std::vector<Shard> shards = cut_into_shards(
      hf_tensors(family.transformers->tensors, config, source->shapes()), format, shard_bytes);

  std::map<std::string, std::string> texts = tokenizer_files;
  std::string& generation_text = texts.try_emplace("generation_config.json", "{}").first->second;
  Json generation = Json::parse(generation_text);
  const HfTokenIds ids = token_ids_of(generation, config.vocab_size);
  generation.update(Json::parse(hf_generation_config_text(ids)));
  generation_text = json_file_text(generation);
  texts.emplace(kHfConfigName, hf_config_text(family, config, format, ids));
  if (shards.size() > 1) texts.emplace(kHfIndexName, index_text(shards, format));
  std::vector<std::string> names;
  names.reserve(shards.size() + texts.size());
  for (size_t shard = 0; shard < shards.size(); ++shard) names.push_back(hf_shard_name(shard, shards.size()));
  for (const auto& [name, text] : texts) names.push_back(name);

  const ExportFolder folder(out, names, run_id, notify);
  if (folder.holds_other_export() && !is_export_of(out, model, shapes_of)) folder.refuse_to_replace();
  ShardWriter writer(*source, format);
  for (size_t shard = 0; shard < shards.size(); ++shard)
    writer.write(folder.staging() / names[shard], shards[shard]);
  for (const auto& [name, text] : texts) write_text(folder.staging() / name, text);
  folder.publish();
  return std::string(family.transformers->class_name);
}

}  // namespace baton
