#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpointing/manifest.h"

namespace baton {

class RunLock;

// The `checkpoints` folder of one run. Only the holder of the run's lock calls the members that change it.
// After a crash or a failure at any point, every checkpoint is either whole or not there.
class CheckpointStore {
 public:
  // With a `lock`, it neither saves nor prunes once that lock is lost.
  explicit CheckpointStore(const std::filesystem::path& output_dir, std::shared_ptr<const RunLock> lock = {});

  static std::string name_of(int64_t step);  // "global_step500"
  // Only for the exact spelling of `name_of`: a user's "global_step500.bak" is never used and never pruned.
  static std::optional<int64_t> step_of(const std::string& name);
  std::filesystem::path path_of(const std::string& name) const;
  std::filesystem::path latest_file() const;

  // The committed checkpoints, newest first, whatever `latest` says.
  std::vector<std::string> list() const;

  // The folders that `set_aside` has made. A run that has any must never start afresh.
  std::vector<std::string> list_damaged() const;

  // Makes an empty staging folder, with a name that no other job has used.
  std::filesystem::path begin(int64_t step) const;

  // Writes the manifest, renames the staging folder, syncs it and updates `latest`. The files in `staging`
  // must already be synced.
  void commit(const std::filesystem::path& staging, const Manifest& manifest) const;

  // Removes all but the newest `keep` (0 keeps all) and the protected ones. What cannot be removed only draws
  // a notice.
  void prune(int64_t keep, const Notify& notify) const;

  // Puts a KEEP file in a checkpoint, which keeps it from being pruned. `reason` is the file's text.
  void protect(const std::string& name, std::string_view reason) const;
  bool is_protected(const std::string& name) const;

  // Removes a staging folder after a failed save. Never throws.
  void abandon(const std::filesystem::path& staging) const noexcept;

  // Throws Error if the store was given a lock, and that is no longer held.
  void require_lock() const;

  // Renames a damaged checkpoint so that it is neither used nor pruned. Returns where it went.
  std::filesystem::path set_aside(const std::string& name) const;

  // Moves every checkpoint after `name`, newest first, into a new folder that pruning leaves alone.
  // Returns that folder, or an empty path if there were none.
  std::filesystem::path rewind_to(const std::string& name) const;

  // Likewise for every checkpoint from `step` on.
  std::filesystem::path make_way_for(int64_t step) const;

  // Finishes what a killed job left undone: removes staging and half-pruned folders and points `latest` at
  // `current` (empty: there is no checkpoint), with a notice if it was missing or named something else.
  void recover(const std::string& current, const Notify& notify) const;

 private:
  std::filesystem::path move_away(int64_t first_step, const std::string& label) const;
  void point_latest_at(const std::string& name) const;
  void remove_leftovers(std::string_view prefix, const Notify& notify) const;

  std::filesystem::path folder_;
  std::shared_ptr<const RunLock> lock_;
};

}  // namespace baton
