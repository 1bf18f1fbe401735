#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpointing/run_lock.h"
#include "checkpointing/stored_model.h"

namespace baton {

// Throws InputError if `out` is where `model` or its base is.
void require_other_folder(const StoredModel& model, const std::filesystem::path& out);

// The folder that an export goes to, which may hold the user's files or an earlier export. The new files
// are written aside and moved in with the config last, so the folder loads as the old model, as the new
// one, or not at all. Only files that an earlier export recorded as its own are replaced or removed.
class ExportFolder {
 public:
  // `names` are the files to write. Throws InputError if the folder has a file that no export wrote, and that
  // either has one of these names or holds weights that would be loaded instead. `run_id` is recorded beside
  // the names, and is empty for a model from no known run.
  ExportFolder(const std::filesystem::path& folder, std::vector<std::string> names, std::string run_id,
               const Notify& notify);
  ~ExportFolder();
  ExportFolder(const ExportFolder&) = delete;
  ExportFolder& operator=(const ExportFolder&) = delete;

  // Whether it holds a whole export that is not recorded as one of this run.
  bool holds_other_export() const;
  [[noreturn]] void refuse_to_replace() const;

  // Where to write each of `names`.
  const std::filesystem::path& staging() const { return staging_; }

  // Moves the staged files into the folder, in place of the earlier export.
  void publish() const;

 private:
  // The contents of `.baton-export`.
  struct Record {
    std::vector<std::string> names;
    std::string run_id;

    static Record read(const std::filesystem::path& folder);
    void write(const std::filesystem::path& folder) const;
  };

  std::filesystem::path folder_;
  bool is_new_;
  std::optional<RunLock> lock_;
  std::filesystem::path staging_;
  Record own_;
  Record earlier_;
};

}  // namespace baton
