#include "checkpointing/huggingface/export_source.h"

#include <algorithm>

#include "checkpointing/floats.h"
#include "checkpointing/huggingface/shards.h"
#include "checkpointing/lora/merge.h"
#include "checkpointing/store.h"

namespace baton {

namespace fs = std::filesystem;

namespace {

constexpr int64_t kSliceElements = 1 << 22;

std::vector<std::byte> rounded_slice(const TensorSource& source, const std::string& name, int64_t offset,
                                     FloatFormat format) {
  std::vector<float> values(std::min(kSliceElements, count_elements(source.shapes().at(name)) - offset));
  source.read(name, offset, values);
  std::vector<std::byte> bytes(values.size() * bytes_of(format));
  encode_floats(format, values, bytes);
  return bytes;
}

// False also if either cannot be read, since they are then not known to match.
bool has_weights_of(const fs::path& folder, const StoredModel& model, const WeightShapesOf& shapes_of) try {
  const std::unique_ptr<TensorSource> exported = open_tensors(open_model(folder), shapes_of);
  const std::unique_ptr<TensorSource> source = open_merged_tensors(model, shapes_of);
  const FloatFormat format =
      float_format(read_hf_shards(folder).begin()->second.dtype).value_or(FloatFormat::F32);
  for (const auto& [name, shape] : exported->shapes()) {
    if (!source->shapes().contains(name) || source->shapes().at(name) != shape) return false;
    for (int64_t offset = 0; offset < count_elements(shape); offset += kSliceElements) {
      if (rounded_slice(*exported, name, offset, format) != rounded_slice(*source, name, offset, format))
        return false;
    }
  }
  return true;
} catch (const InputError&) {
  return false;
}

}  // namespace

bool is_export_of(const fs::path& folder, const StoredModel& model, const WeightShapesOf& shapes_of) {
  if (has_weights_of(folder, model, shapes_of)) return true;
  if (!model.manifest) return false;
  const CheckpointStore store(model.folder / ".." / "..");
  return std::ranges::any_of(store.list(), [&](const std::string& name) {
    try {
      StoredModel other = open_model(store.path_of(name));
      other.base = model.base;
      return has_weights_of(folder, other, shapes_of);
    } catch (const InputError&) {
      return false;
    }
  });
}

}  // namespace baton
