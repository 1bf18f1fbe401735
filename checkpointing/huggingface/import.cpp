#include "checkpointing/huggingface/import.h"

#include <algorithm>
#include <cstring>

#include "checkpointing/huggingface/architectures.h"
#include "checkpointing/huggingface/shards.h"
#include "checkpointing/weights.h"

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

// The weights alone, under the names that transformers saves today.
StoredTensors read_weights(const fs::path& folder, const HfArchitecture& architecture) {
  StoredTensors weights;
  for (const auto& [stored, tensor] : read_hf_shards(folder)) {
    const bool whole = stored.starts_with(architecture.prefix) || stored == architecture.head;
    const std::string name = whole ? stored : std::string(architecture.prefix) + stored;
    if (std::ranges::any_of(architecture.buffers, [&](auto ending) { return name.ends_with(ending); }))
      continue;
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

// Fills `values` from `offset` of Baton's arrangement, [inner, outer, run], reading only the runs it needs.
void read_swapped(const HfTensor& layout, const StoredTensor& stored, int64_t offset,
                  std::span<float> values) {
  const PosixReader file(stored.path);
  if (layout.outer == 1) return stored.read(file, offset, values);

  const int64_t run = layout.run;
  const int64_t end = offset + std::ssize(values);
  const int64_t first = offset / (layout.outer * run);
  const int64_t count = (end - 1) / (layout.outer * run) - first + 1;
  std::vector<float> runs(count * run);
  for (int64_t outer = 0; outer < layout.outer; ++outer) {
    stored.read(file, (outer * layout.inner + first) * run, runs);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t start = ((first + i) * layout.outer + outer) * run;
      for (int64_t at = std::max(start, offset); at < std::min(start + run, end); ++at) {
        values[at - offset] = runs[i * run + at - start];
      }
    }
  }
}

class HfTensors final : public TensorSource {
 public:
  HfTensors(const fs::path& folder, const ModelConfig& model)
      : folder_(folder), shapes_(weight_shapes(model)) {
    const HfArchitecture& architecture = *find_hf_architecture(model.type);
    weights_ = read_weights(folder, architecture);
    for (const HfTensor& tensor : hf_tensors(architecture, model)) parts_[tensor.own].push_back(tensor);
    for (int64_t block = 0; block < model.num_layers; ++block) take_alternatives(architecture, block);
    TensorShapes expected;
    for (const auto& [own, parts] : parts_) {
      for (const HfTensor& part : parts) expected[part.name] = part.shape;
    }
    if (model.tie_embeddings) {
      merge_tied(weights_, parts_.at("embedding.tokens.weight").front().name, std::string(architecture.head));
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
      const int64_t from = std::max(offset, part.own_offset);
      const int64_t to = std::min(offset + std::ssize(values), part.own_offset + count_elements(part.shape));
      if (from >= to) continue;
      read_swapped(part, weights_.at(part.name), from - part.own_offset,
                   values.subspan(from - offset, to - from));
    }
  }

 private:
  void take_alternatives(const HfArchitecture& architecture, int64_t block) {
    for (const HfAlternative& alternative : architecture.alternatives) {
      const std::string own = fmt::format(fmt::runtime(alternative.own), block);
      const std::string name =
          std::string(architecture.prefix) + fmt::format(fmt::runtime(alternative.name), block);
      if (weights_.contains(name)) parts_[own] = {HfTensor{name, shapes_.at(own), own}};
    }
  }

  fs::path folder_;
  TensorShapes shapes_;
  StoredTensors weights_;
  std::map<std::string, std::vector<HfTensor>> parts_;  // By Baton's name.
};

}  // namespace

std::unique_ptr<TensorSource> open_hf_tensors(const fs::path& folder, const ModelConfig& model) {
  return std::make_unique<HfTensors>(folder, model);
}

}  // namespace baton
