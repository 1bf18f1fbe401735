#pragma once

#include <baton/model_config.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpointing/manifest.h"
#include "checkpointing/shape.h"

namespace baton {

// Tensors on disk, under Baton's names and in its layout, whatever the files hold. Thread-safe.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  // Every tensor's shape by name, optimizer state included.
  virtual const TensorShapes& shapes() const = 0;

  // Reads `values.size()` elements from `offset` of the flattened tensor, as fp32, using little other
  // memory. Reading the whole of a checkpoint's tensor also verifies its checksum.
  virtual void read(const std::string& name, int64_t offset, std::span<float> values) const = 0;
};

// The frozen weights under an adapter.
struct BaseModel {
  BaseRecord record;
  std::filesystem::path folder;  // Empty if they are random.
  ModelConfig model;
  std::shared_ptr<const TensorSource> tensors;
};

// A run's output_dir (its newest checkpoint), one checkpoint, a Hugging Face folder, or a PEFT folder.
struct StoredModel {
  std::filesystem::path folder;  // Where the tensors are.
  ModelConfig model;
  std::optional<Manifest> manifest;  // Only for Baton's own checkpoints.
  std::vector<std::string> notices;  // About what the folder holds and Baton leaves out.

  // Only for an adapter. It may be on the hub, so the launcher finds it, and `open_model` does not.
  std::shared_ptr<const BaseModel> base;

  // Where its tokenizer.json is, if it has one. A PEFT folder may leave that to its base.
  const std::filesystem::path& tokenizer_folder() const;
};

// Reads only the config or manifest, so the weights need not be there. Throws InputError.
StoredModel open_model(const std::filesystem::path& path);

// Gives the name and shape of every weight of a model. Only the layers know them, and the layers need
// LibTorch, so callers pass this function in.
using WeightShapesOf = std::function<TensorShapes(const ModelConfig&)>;

// Checks the headers, and that the weights are those that the model's config calls for. An adapter's come
// with those of its `base`. Throws InputError.
std::unique_ptr<TensorSource> open_tensors(const StoredModel& model, const WeightShapesOf& shapes_of);

// Reads one tensor, a slice at a time, for its checksum.
TensorRecord hash_tensor(const TensorSource& source, const std::string& name, const Heartbeat& heartbeat);

// The digest of the weights among these files' tensors.
std::string weights_digest(const std::vector<FileRecord>& files);

struct ModelSummary {
  int64_t parameters = 0;
  std::string weights_digest;    // Of the weights' names, shapes and fp32 values, and of nothing else.
  std::string optimizer_digest;  // The same for the optimizer state; empty if there is none.
};

// Reads everything but an adapter's base, verifying every checksum that there is.
ModelSummary verify_model(const StoredModel& model, const WeightShapesOf& shapes_of);

}  // namespace baton
