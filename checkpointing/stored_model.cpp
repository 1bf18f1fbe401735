#include "checkpointing/stored_model.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/checksum.h"
#include "checkpointing/checkpoint_tensors.h"
#include "checkpointing/huggingface/config.h"
#include "checkpointing/huggingface/import.h"
#include "checkpointing/lora/overlay.h"
#include "checkpointing/lora/peft_import.h"
#include "checkpointing/store.h"
#include "configs/settings.h"

namespace baton {

namespace fs = std::filesystem;

namespace {

bool is_optimizer_state(const std::string& name) { return name.starts_with(kOptimizerPrefix); }

StoredModel open_checkpoint(const fs::path& folder) {
  Manifest manifest = read_manifest(folder);
  const Config config = stored_config(manifest.config_json, folder / kManifestName, ModelSection::Optional);
  return {folder, config.model, std::move(manifest)};
}

// A checkpoint that has lost its manifest counts too, so that the error can say what is missing.
bool looks_like_checkpoint(const fs::path& folder) {
  return is_taken(folder / kManifestName) ||
         fs::canonical(folder).filename().string().find("global_step") != std::string::npos;
}

// One checksum of many tensors, which does not depend on the order in which they are added.
class Digest {
 public:
  void add(const TensorRecord& tensor) {
    lines_[tensor.name] =
        fmt::format("{} {} {}\n", tensor.name, fmt::join(tensor.shape, "x"), tensor.checksum);
  }

  std::string text() const {
    Checksum checksum;
    for (const auto& [name, line] : lines_) checksum.add(line);
    return lines_.empty() ? "" : checksum.text();
  }

 private:
  std::map<std::string, std::string> lines_;
};

}  // namespace

const fs::path& StoredModel::tokenizer_folder() const {
  return base && !manifest && !is_taken(folder / "tokenizer.json") ? base->folder : folder;
}

TensorRecord hash_tensor(const TensorSource& source, const std::string& name, const Heartbeat& heartbeat) {
  constexpr int64_t kSliceElements = 1 << 22;
  const TensorShape& shape = source.shapes().at(name);
  const int64_t elements = count_elements(shape);
  Checksum checksum;
  std::vector<float> slice;
  for (int64_t offset = 0; offset < elements; offset += kSliceElements) {
    slice.resize(std::min(kSliceElements, elements - offset));
    source.read(name, offset, slice);
    checksum.add(std::as_bytes(std::span(slice)));
    if (heartbeat) heartbeat();
  }
  return {name, shape, checksum.text()};
}

std::string weights_digest(const std::vector<FileRecord>& files) {
  Digest digest;
  for (const FileRecord& file : files) {
    for (const TensorRecord& tensor : file.tensors) {
      if (!is_optimizer_state(tensor.name)) digest.add(tensor);
    }
  }
  return digest.text();
}

StoredModel open_model(const fs::path& path) {
  constexpr std::string_view kKinds = "a run's output_dir, one of its checkpoints, or a Hugging Face folder";
  if (std::error_code unknown; !fs::is_directory(path, unknown)) {
    if (path.filename() == "latest" && is_taken(path)) return open_model(fs::absolute(path).parent_path());
    throw InputError("{} {}. A model is {}.", path.string(),
                     is_taken(path) ? "is not a folder" : "does not exist", kKinds);
  }
  const CheckpointStore store(fs::canonical(path).filename() == "checkpoints" ? path / ".." : path);
  if (const std::vector<std::string> names = store.list(); !names.empty()) {
    return open_checkpoint(store.path_of(names.front()));
  }
  std::vector<std::string> notices;
  if (auto model = read_hf_config(path, [&](const std::string& notice) { notices.push_back(notice); }))
    return {path, std::move(*model), std::nullopt, std::move(notices)};
  if (looks_like_checkpoint(path)) return open_checkpoint(path);
  if (const std::vector<std::string> damaged = store.list_damaged(); !damaged.empty()) {
    throw InputError("{} holds no intact checkpoint, only those set aside as damaged: {}.", path.string(),
                     fmt::join(damaged, ", "));
  }
  throw InputError("{} holds no checkpoint, and no config.json with a model_type. A model is {}.",
                   path.string(), kKinds);
}

std::unique_ptr<TensorSource> open_tensors(const StoredModel& model, const WeightShapesOf& shapes_of) {
  const TensorShapes shapes = shapes_of(model.model);
  if (!model.manifest && !model.base) return open_hf_tensors(model.folder, model.model, shapes);
  std::unique_ptr<TensorSource> source = model.manifest
                                             ? open_checkpoint_tensors(model.folder, *model.manifest)
                                             : open_peft_tensors(model.folder, model.model, shapes);
  if (model.base) {
    const std::shared_ptr<const TensorSource>& frozen = model.base->tensors;
    source = overlay(std::move(source), model.model.tie_embeddings ? frozen : untied(frozen));
  }
  TensorShapes weights = source->shapes();
  std::erase_if(weights, [](const auto& tensor) { return is_optimizer_state(tensor.first); });
  check_shapes(weights, shapes, model.folder);
  return source;
}

ModelSummary verify_model(const StoredModel& model, const WeightShapesOf& shapes_of) {
  int64_t parameters = 0;
  Digest weights;
  Digest optimizer;
  const auto add = [&](const TensorRecord& tensor) {
    if (!is_optimizer_state(tensor.name)) parameters += count_elements(tensor.shape);
    (is_optimizer_state(tensor.name) ? optimizer : weights).add(tensor);
  };
  if (model.manifest) {
    for (const FileRecord& file : model.manifest->files) {
      verify_file(model.folder, file, {});
      std::ranges::for_each(file.tensors, add);
    }
  } else {
    const std::unique_ptr<TensorSource> source =
        model.base ? open_peft_tensors(model.folder, model.model, shapes_of(model.model))
                   : open_tensors(model, shapes_of);
    for (const auto& [name, shape] : source->shapes()) add(hash_tensor(*source, name, {}));
  }
  return {parameters, weights.text(), optimizer.text()};
}

}  // namespace baton
