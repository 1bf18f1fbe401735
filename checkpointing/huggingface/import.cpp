#include "checkpointing/huggingface/import.h"

#include <algorithm>
#include <cstring>

#include "checkpointing/huggingface/config.h"
#include "checkpointing/huggingface/shards.h"
#include "checkpointing/huggingface/tensor_layout.h"
#include "configs/models/family.h"

namespace baton {

namespace fs = std::filesystem;

namespace {

using StoredTensors = std::map<std::string, StoredTensor>;

bool same_values(const StoredTensor& a, const StoredTensor& b) {
  if (a.shape != b.shape) return false;
  const PosixReader file_a(a.path);
  const PosixReader file_b(b.path);
  const int64_t elements = count_elements(a.shape);
  std::vector<float> piece_a;
  std::vector<float> piece_b;
  for (int64_t at = 0; at < elements; at += std::ssize(piece_a)) {
    piece_a.resize(std::min<int64_t>(kPieceBytes / sizeof(float), elements - at));
    piece_b.resize(piece_a.size());
    a.read(file_a, at, piece_a);
    b.read(file_b, at, piece_b);
    if (std::memcmp(piece_a.data(), piece_b.data(), piece_a.size() * sizeof(float)) != 0) return false;
  }
  return true;
}

// A tensor's name in the language model by itself, or nothing if it belongs to another part.
std::optional<std::string> name_in_language_model(const std::string& stored, const HfMultimodal& multimodal) {
  if (std::ranges::any_of(multimodal.other_parts, [&](auto part) { return stored.starts_with(part); }))
    return std::nullopt;
  for (const auto& [from, to] : multimodal.prefixes) {
    if (stored.starts_with(from)) return std::string(to) + stored.substr(from.size());
  }
  return stored;
}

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

// Fills `values` with the elements from `offset` on in Baton's order, [inner, outer, chunk]. The file has the
// order [outer, inner, chunk], so this takes one read for each index of `outer`.
void read_swapped(const HfTensor& layout, const StoredTensor& stored, int64_t offset,
                  std::span<float> values) {
  const PosixReader file(stored.path);
  if (layout.outer == 1) return stored.read(file, offset, values);

  const int64_t chunk = layout.chunk;
  const int64_t end = offset + std::ssize(values);
  const int64_t first = offset / (layout.outer * chunk);
  const int64_t count = (end - 1) / (layout.outer * chunk) - first + 1;
  std::vector<float> chunks(count * chunk);
  for (int64_t outer = 0; outer < layout.outer; ++outer) {
    stored.read(file, (outer * layout.inner + first) * chunk, chunks);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t start = ((first + i) * layout.outer + outer) * chunk;
      for (int64_t at = std::max(start, offset); at < std::min(start + chunk, end); ++at) {
        values[at - offset] = chunks[i * chunk + at - start];
      }
    }
  }
}

class HfTensors final : public TensorSource {
 public:
  HfTensors(const fs::path& folder, const ModelConfig& model, TensorShapes shapes)
      : folder_(folder), shapes_(std::move(shapes)) {
    const ModelFamily& family = model_family(model.type);
    const TensorNames& names = family.transformers->tensors;
    weights_ = read_weights(folder, family);
    for (const HfTensor& tensor : hf_tensors(names, model, shapes_))
      parts_[tensor.baton_name].push_back(tensor);
    for (int64_t block = 0; block < model.num_layers; ++block) take_alternatives(names, block);
    TensorShapes expected;
    for (const auto& [baton_name, parts] : parts_) {
      for (const HfTensor& part : parts) expected[part.name] = part.shape;
    }
    if (model.tie_embeddings) {
      merge_tied(weights_, parts_.at("embedding.tokens.weight").front().name, std::string(names.head));
    }
    TensorShapes found;
    for (const auto& [name, tensor] : weights_) {
      if (expected.contains(name)) tensor.require_float();
      found[name] = tensor.shape;
    }
    check_shapes(found, expected, folder);
  }

  const TensorShapes& shapes() const override { return shapes_; }

  void read(const std::string& name, int64_t offset, std::span<float> values) const override {
    if (!shapes_.contains(name)) throw InputError("{} holds no tensor {}.", folder_.string(), name);
    check_slice(name, shapes_.at(name), offset, std::ssize(values));
    for (const HfTensor& part : parts_.at(name)) {
      const int64_t from = std::max(offset, part.baton_offset);
      const int64_t to =
          std::min(offset + std::ssize(values), part.baton_offset + count_elements(part.shape));
      if (from >= to) continue;
      read_swapped(part, weights_.at(part.name), from - part.baton_offset,
                   values.subspan(from - offset, to - from));
    }
  }

 private:
  void take_alternatives(const TensorNames& names, int64_t block) {
    for (const AlternativeName& alternative : names.alternatives) {
      const std::string baton_name = fmt::format(fmt::runtime(alternative.baton_name), block);
      const std::string name = std::string(names.prefix) + fmt::format(fmt::runtime(alternative.name), block);
      if (weights_.contains(name) && shapes_.contains(baton_name))
        parts_[baton_name] = {HfTensor{name, shapes_.at(baton_name), baton_name}};
    }
  }

  fs::path folder_;
  TensorShapes shapes_;
  StoredTensors weights_;
  std::map<std::string, std::vector<HfTensor>> parts_;  // By Baton's name.
};

}  // namespace

std::unique_ptr<TensorSource> open_hf_tensors(const fs::path& folder, const ModelConfig& model,
                                              TensorShapes shapes) {
  return std::make_unique<HfTensors>(folder, model, std::move(shapes));
}

}  // namespace baton
