#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "checkpointing/gguf/header.h"
#include "checkpointing/run_lock.h"
#include "checkpointing/stored_model.h"

namespace baton::gguf {

// The file that a GGUF export goes to. The new file is written in a hidden folder beside it and then renamed,
// so the path holds the old file or the whole of the new one. Each export records where it came from in its
// first keys, and is replaced only by one of the same run, or if its weights are still at hand.
class ExportFile {
 public:
  // Throws InputError if `path` holds something that would be lost. `run_id` is empty for a model from no
  // known run.
  ExportFile(const std::filesystem::path& path, const StoredModel& model, const WeightShapesOf& shapes_of,
             std::string run_id, const Notify& notify);
  ~ExportFile();
  ExportFile(const ExportFile&) = delete;
  ExportFile& operator=(const ExportFile&) = delete;

  // The keys that must follow `general.architecture`. They take the same room whatever `file_bytes` is.
  Metadata record(int64_t file_bytes) const;

  std::filesystem::path staged() const { return staging_ / "model.gguf"; }

  // Moves the staged file into place.
  void publish() const;

 private:
  void require_replaceable() const;
  bool has_weights(const std::string& digest) const;

  std::filesystem::path path_;
  const StoredModel& model_;
  std::string run_id_;
  std::string weights_digest_;
  std::filesystem::path staging_;
  std::optional<RunLock> lock_;
};

}  // namespace baton::gguf
