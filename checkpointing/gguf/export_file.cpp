#include "checkpointing/gguf/export_file.h"

#include <algorithm>

#include "base/files.h"
#include "checkpointing/store.h"

namespace baton::gguf {

namespace fs = std::filesystem;

namespace {

constexpr const char* kRunKey = "baton.run_id";
constexpr const char* kWeightsKey = "baton.weights_digest";

// llama-quantize and its like copy all keys into the file that they make. The size tells such a file apart.
constexpr const char* kSizeKey = "baton.file_bytes";
std::string size_text(int64_t bytes) { return fmt::format("{:016}", bytes); }

// The file that a link leads to is the one that is replaced.
fs::path followed(const fs::path& path) {
  std::error_code absent;
  const fs::path target = fs::is_symlink(path, absent) ? fs::canonical(path, absent) : path;
  return target.empty() ? path : target;
}

}  // namespace

ExportFile::ExportFile(const fs::path& path, const StoredModel& model, const WeightShapesOf& shapes_of,
                       std::string run_id, const Notify& notify)
    : path_(followed(path)), model_(model), run_id_(std::move(run_id)) {
  if (std::error_code absent;
      !path_.has_filename() || (is_taken(path_) && !fs::is_regular_file(path_, absent))) {
    throw InputError(
        "\"{}\" is not a file. With --format gguf, --out names the file to write, such as model.gguf.",
        path.string());
  }
  weights_digest_ =
      model.manifest ? weights_digest(model.manifest->files) : verify_model(model, shapes_of).weights_digest;
  require_replaceable();
  staging_ =
      fs::absolute(path_).replace_filename(fmt::format(".{}.baton-staging", path_.filename().string()));
  lock_.emplace(staging_, std::chrono::seconds(0), notify);
  lock_->announce();
}

ExportFile::~ExportFile() {
  if (lock_->is_held()) try_remove_tree(staged());
  lock_.reset();
  std::error_code in_use;
  fs::remove(staging_, in_use);
}

Metadata ExportFile::record(int64_t file_bytes) const {
  return {{kRunKey, run_id_}, {kWeightsKey, weights_digest_}, {kSizeKey, size_text(file_bytes)}};
}

void ExportFile::publish() const {
  sync_path(staged());
  lock_->require_held();
  require_replaceable();  // Writing takes long enough for a file to have appeared.
  rename_path(staged(), path_);
  sync_path(staging_.parent_path());
}

void ExportFile::require_replaceable() const {
  const int64_t bytes = is_taken(path_) ? PosixReader(path_).size() : 0;
  if (bytes == 0) return;
  std::map<std::string, std::string> earlier = read_leading_strings(path_);
  if (earlier[kSizeKey] != size_text(bytes)) {
    throw InputError("{} is in the way, and no earlier export wrote it. Export to a new file, or move it.",
                     path_.string());
  }
  if ((!run_id_.empty() && earlier[kRunKey] == run_id_) || has_weights(earlier[kWeightsKey])) return;
  throw InputError(
      "{} holds the export of another run or model, which would be lost. Export to a new file, or remove "
      "that one.",
      path_.string());
}

// Whether they are the model's, or those of another checkpoint that its run still keeps.
bool ExportFile::has_weights(const std::string& digest) const {
  if (digest == weights_digest_) return true;
  if (!model_.manifest) return false;
  const CheckpointStore store(model_.folder / ".." / "..");
  return std::ranges::any_of(store.list(), [&](const std::string& name) {
    try {
      return weights_digest(read_manifest(store.path_of(name)).files) == digest;
    } catch (const InputError&) {
      return false;
    }
  });
}

}  // namespace baton::gguf
