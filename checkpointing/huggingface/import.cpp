#include "checkpointing/huggingface/import.h"

#include <algorithm>

#include "checkpointing/huggingface/config.h"
#include "checkpointing/huggingface/mapped_tensors.h"
#include "checkpointing/huggingface/shards.h"
#include "configs/models/family.h"

namespace baton {

namespace fs = std::filesystem;

namespace {

// The folder's tensors without its buffers. A name that was saved without the prefix is given it.
StoredTensors read_weights(const fs::path& folder, const ModelFamily& family) {
  const TensorNames& names = family.transformers->tensors;
  const bool is_multimodal = is_multimodal_folder(folder, family);
  StoredTensors weights;
  for (const auto& [in_file, tensor] : read_hf_shards(folder)) {
    const std::optional<std::string> own =
        is_multimodal ? name_in_language_model(in_file, *family.transformers->multimodal) : in_file;
    if (!own) continue;
    const std::string& stored = *own;
    const bool whole = stored.starts_with(names.prefix) || stored == names.head;
    const std::string name = whole ? stored : std::string(names.prefix) + stored;
    if (std::ranges::any_of(names.buffers, [&](auto ending) { return name.ends_with(ending); })) continue;
    if (!weights.emplace(name, tensor).second) {
      throw InputError("{} holds {} twice, with and without its prefix.", folder.string(), name);
    }
  }
  return weights;
}

// A tied matrix may be stored under either of its names, or under both.
void merge_tied(StoredTensors& weights, const std::string& embedding, const std::string& head) {
  const auto node = weights.extract(head);
  if (!node) return;
  const auto [kept, alone] = weights.emplace(embedding, node.mapped());
  if (!alone && !same_values(kept->second, node.mapped())) {
    throw InputError(
        "{}: {} differs from {}, though config.json ties them. Set tie_word_embeddings to false there.",
        node.mapped().path.string(), head, embedding);
  }
}

// Some versions of transformers save one of Baton's tensors whole, under another name.
void take_alternatives(const TensorNames& names, int64_t block, const StoredTensors& weights,
                       const TensorShapes& shapes, std::vector<HfTensor>& layout) {
  for (const AlternativeName& alternative : names.alternatives) {
    const std::string baton_name = fmt::format(fmt::runtime(alternative.baton_name), block);
    const std::string name = std::string(names.prefix) + fmt::format(fmt::runtime(alternative.name), block);
    if (!weights.contains(name) || !shapes.contains(baton_name)) continue;
    std::erase_if(layout, [&](const HfTensor& part) { return part.baton_name == baton_name; });
    layout.push_back({name, shapes.at(baton_name), baton_name});
  }
}

}  // namespace

std::unique_ptr<TensorSource> open_hf_tensors(const fs::path& folder, const ModelConfig& model,
                                              const TensorShapes& shapes) {
  const ModelFamily& family = model_family(model.type);
  const TensorNames& names = family.transformers->tensors;
  StoredTensors weights = read_weights(folder, family);
  std::vector<HfTensor> layout = hf_tensors(names, model, shapes);
  for (int64_t block = 0; block < model.num_layers; ++block)
    take_alternatives(names, block, weights, shapes, layout);
  if (model.tie_embeddings)
    merge_tied(weights, std::ranges::find(layout, kEmbeddingWeight, &HfTensor::baton_name)->name,
               std::string(names.head));
  return map_tensors(folder, std::move(weights), layout, shapes);
}

}  // namespace baton
