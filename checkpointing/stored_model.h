#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpointing/manifest.h"
#include <baton/model_config.h>

namespace baton {

// Tensors on disk, under Baton's names and in its arrangement, whatever the files hold. Thread-safe.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  // Every tensor's shape by name, optimizer state included.
  virtual const std::map<std::string, std::vector<int64_t>>& shapes() const = 0;

  // Reads `values.size()` elements from `offset` of the flattened tensor, as fp32. Holds little else.
  // Reading the whole of a checkpoint's tensor also verifies its checksum.
  virtual void read(const std::string& name, int64_t offset, std::span<float> values) const = 0;
};

// A run's output_dir (its newest checkpoint), one checkpoint, or a Hugging Face folder.
struct StoredModel {
  std::filesystem::path folder;  // Where the tensors are, and the tokenizer.json if there is one.
  ModelConfig model;
  std::optional<Manifest> manifest;  // Only for Baton's own checkpoints.
};

// Reads only the config or manifest, so the weights need not be there. Throws InputError.
StoredModel open_model(const std::filesystem::path& path);

// Checks the headers, and that the weights are those that the model's config calls for. Throws InputError.
std::unique_ptr<TensorSource> open_tensors(const StoredModel& model);

// Reads one tensor, a slice at a time, for its checksum.
TensorRecord hash_tensor(const TensorSource& source, const std::string& name, const Heartbeat& heartbeat);

// The digest of the weights among these files' tensors.
std::string weights_digest(const std::vector<FileRecord>& files);

struct ModelSummary {
  int64_t parameters = 0;
  std::string weights_digest;    // Of the weights' names, shapes and fp32 values, and of nothing else.
  std::string optimizer_digest;  // Likewise; empty where there is no state.
};

// Reads everything, verifying every checksum that there is.
ModelSummary verify_model(const StoredModel& model);

}  // namespace baton
