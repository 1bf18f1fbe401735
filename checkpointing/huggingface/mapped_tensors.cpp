#include "checkpointing/huggingface/mapped_tensors.h"

#include <algorithm>
#include <cstring>

namespace baton {
namespace {

namespace fs = std::filesystem;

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

class MappedTensors final : public TensorSource {
 public:
  MappedTensors(const fs::path& folder, StoredTensors stored, const std::vector<HfTensor>& layout,
                const TensorShapes& shapes)
      : folder_(folder), stored_(std::move(stored)) {
    TensorShapes expected;
    for (const HfTensor& part : layout) {
      parts_[part.baton_name].push_back(part);
      shapes_[part.baton_name] = shapes.at(part.baton_name);
      expected[part.name] = part.shape;
    }
    TensorShapes found;
    for (const auto& [name, tensor] : stored_) {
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
      read_swapped(part, stored_.at(part.name), from - part.baton_offset,
                   values.subspan(from - offset, to - from));
    }
  }

 private:
  fs::path folder_;
  StoredTensors stored_;
  TensorShapes shapes_;
  std::map<std::string, std::vector<HfTensor>> parts_;  // By Baton's name.
};

}  // namespace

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

std::optional<std::string> name_in_language_model(const std::string& stored, const HfMultimodal& multimodal) {
  if (std::ranges::any_of(multimodal.other_parts, [&](auto part) { return stored.starts_with(part); }))
    return std::nullopt;
  for (const auto& [from, to] : multimodal.prefixes) {
    if (stored.starts_with(from)) return std::string(to) + stored.substr(from.size());
  }
  return stored;
}

std::unique_ptr<TensorSource> map_tensors(const fs::path& folder, StoredTensors stored,
                                          const std::vector<HfTensor>& layout, const TensorShapes& shapes) {
  return std::make_unique<MappedTensors>(folder, std::move(stored), layout, shapes);
}

}  // namespace baton
