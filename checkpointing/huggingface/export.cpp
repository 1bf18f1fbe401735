#include "checkpointing/huggingface/export.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "checkpointing/huggingface/config.h"
#include "checkpointing/huggingface/export_folder.h"
#include "checkpointing/huggingface/export_source.h"
#include "checkpointing/huggingface/shards.h"
#include "checkpointing/huggingface/tensor_layout.h"
#include "checkpointing/json.h"
#include "checkpointing/safetensors_header.h"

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

// Keeps one of Baton's tensors in memory at a time. Each is read whole, because only then does a checkpoint
// verify the tensor's checksum.
class ShardWriter {
 public:
  ShardWriter(const TensorSource& source, FloatFormat format) : source_(source), format_(format) {}

  void write(const fs::path& path, const Shard& shard) {
    std::vector<TensorEntry> entries;
    for (const HfTensor& tensor : shard) append_entry(entries, tensor.name, name_of(format_), tensor.shape);
    PosixWriter file(path);
    file.write(encode_safetensors_header(entries));
    for (const HfTensor& tensor : shard) write_tensor(file, tensor);
    file.close();
  }

 private:
  void hold(const std::string& baton_name) {
    if (baton_name == held_) return;
    values_ = std::vector<float>();  // Frees the previous tensor before the next is allocated.
    values_.resize(count_elements(source_.shapes().at(baton_name)));
    source_.read(baton_name, 0, values_);
    held_ = baton_name;
  }

  [[noreturn]] void refuse_values(const std::string& baton_name) const {
    if (!std::ranges::all_of(values_, [](float value) { return std::isfinite(value); }))
      throw InputError("cannot export: {} holds values that are not finite. Export an earlier checkpoint.",
                       baton_name);
    throw InputError("cannot export: {} holds {:g}, which would be infinite in {}. Export with --dtype {}.",
                     baton_name, std::ranges::max(values_, {}, [](float value) { return std::abs(value); }),
                     format_ == FloatFormat::F16 ? "fp16" : "bf16",
                     format_ == FloatFormat::F16 ? "bf16 or fp32" : "fp32");
  }

  void write_tensor(PosixWriter& file, const HfTensor& tensor) {
    hold(tensor.baton_name);
    std::vector<float> piece;
    std::vector<std::byte> bytes;
    const auto flush = [&] {
      bytes.resize(piece.size() * bytes_of(format_));
      if (encode_floats(format_, piece, bytes) > 0) refuse_values(tensor.baton_name);
      file.write(bytes);
      piece.clear();
    };
    for (int64_t outer = 0; outer < tensor.outer; ++outer) {
      for (int64_t inner = 0; inner < tensor.inner; ++inner) {
        const int64_t start = tensor.baton_offset + (inner * tensor.outer + outer) * tensor.chunk;
        for (const float value : std::span(values_).subspan(start, tensor.chunk)) {
          piece.push_back(value);
          if (piece.size() * sizeof value == kPieceBytes) flush();
        }
      }
    }
    flush();
  }

  const TensorSource& source_;
  FloatFormat format_;
  std::string held_;
  std::vector<float> values_;
};

}  // namespace

std::string export_model(const StoredModel& model, const WeightShapesOf& shapes_of, const std::string& run_id,
                         const std::map<std::string, std::string>& tokenizer_files, Precision precision,
                         const fs::path& out, const Notify& notify, int64_t shard_bytes) {
  const ModelFamily& family = choose_export_family(model.model);
  if (std::error_code absent; fs::equivalent(out, model.folder, absent)) {
    throw InputError("{} is the model that is being exported. Export to another folder.", out.string());
  }
  const std::unique_ptr<TensorSource> source = open_tensors(model, shapes_of);
  const FloatFormat format = precision == Precision::Bf16   ? FloatFormat::BF16
                             : precision == Precision::Fp16 ? FloatFormat::F16
                                                            : FloatFormat::F32;
  const std::vector<Shard> shards = cut_into_shards(
      hf_tensors(family.transformers->tensors, model.model, source->shapes()), format, shard_bytes);

  std::map<std::string, std::string> texts = tokenizer_files;
  std::string& generation_text = texts.try_emplace("generation_config.json", "{}").first->second;
  Json generation = Json::parse(generation_text);
  const HfTokenIds ids = token_ids_of(generation, model.model.vocab_size);
  generation.update(Json::parse(hf_generation_config_text(ids)));
  generation_text = json_file_text(generation);
  texts.emplace(kHfConfigName, hf_config_text(family, model.model, format, ids));
  if (shards.size() > 1) texts.emplace(kHfIndexName, index_text(shards, format));
  std::vector<std::string> names;
  names.reserve(shards.size() + texts.size());
  for (size_t shard = 0; shard < shards.size(); ++shard) names.push_back(hf_shard_name(shard, shards.size()));
  for (const auto& [name, text] : texts) names.push_back(name);

  const ExportFolder folder(out, names, run_id, notify);
  if (folder.holds_other_export() && !is_export_of(out, model, shapes_of)) {
    throw InputError(
        "{} holds the export of another run or model, which would be lost. Export to a new folder, or "
        "remove that one.",
        out.string());
  }
  ShardWriter writer(*source, format);
  for (size_t shard = 0; shard < shards.size(); ++shard)
    writer.write(folder.staging() / names[shard], shards[shard]);
  for (const auto& [name, text] : texts) write_text(folder.staging() / name, text);
  folder.publish();
  return std::string(family.transformers->class_name);
}

}  // namespace baton
