#include "checkpointing/huggingface/export_folder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "base/files.h"
#include "checkpointing/huggingface/config.h"
#include "checkpointing/huggingface/shards.h"
#include "checkpointing/json.h"
#include "checkpointing/manifest.h"

namespace baton {

namespace fs = std::filesystem;

namespace {

// This file has a line for each file that the last export wrote, and the line "run/ID" for its run. A file's
// name has no slash, so the two cannot be confused.
constexpr std::string_view kRecordName = ".baton-export";
constexpr std::string_view kRunPrefix = "run/";

}  // namespace

ExportFolder::Record ExportFolder::Record::read(const fs::path& folder) {
  Record record;
  if (!is_taken(folder / kRecordName)) return record;
  std::istringstream lines(PosixReader(folder / kRecordName).read_all(int64_t{1} << 20));
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(kRunPrefix)) {
      record.run_id = line.substr(kRunPrefix.size());
    } else if (std::error_code unknown;
               is_plain_file_name(line) && !fs::is_directory(folder / line, unknown)) {
      record.names.push_back(line);
    }
  }
  return record;
}

void ExportFolder::Record::write(const fs::path& folder) const {
  replace_file(folder / kRecordName, fmt::format("{}\n{}{}\n", fmt::join(names, "\n"), kRunPrefix, run_id));
}

ExportFolder::ExportFolder(const fs::path& folder, std::vector<std::string> names, std::string run_id,
                           const Notify& notify)
    : folder_(folder),
      is_new_(!is_taken(folder)),
      lock_(std::in_place, folder, std::chrono::seconds(0), notify),
      staging_(folder / ".baton-staging"),
      own_{std::move(names), std::move(run_id)},
      earlier_(Record::read(folder)) {
  std::vector<std::string> reserved = own_.names;
  for (const std::string_view name : {kHfWeightsName, kHfIndexName, kManifestName})
    reserved.emplace_back(name);
  for (const std::string& name : reserved) {
    if (is_taken(folder / name) && std::ranges::count(earlier_.names, name) == 0) {
      throw InputError(
          "{} is in the way, and no earlier export wrote it. Export to a new folder, or move it.",
          (folder / name).string());
    }
  }
  lock_->announce();
  remove_tree(staging_);  // A killed export leaves one.
  make_folders(staging_);
}

ExportFolder::~ExportFolder() {
  try_remove_tree(staging_);
  lock_.reset();
  if (std::error_code not_empty; is_new_) fs::remove(folder_, not_empty);  // After an export that failed.
}

bool ExportFolder::holds_other_export() const {
  return is_taken(folder_ / kHfConfigName) && (own_.run_id.empty() || own_.run_id != earlier_.run_id);
}

void ExportFolder::publish() const {
  for (const std::string& name : own_.names) sync_path(staging_ / name);
  remove_tree(folder_ / kHfConfigName);
  sync_path(folder_);
  for (const std::string& name : earlier_.names) remove_tree(folder_ / name);
  own_.write(folder_);
  for (const std::string& name : own_.names) {
    if (name != kHfConfigName) rename_path(staging_ / name, folder_ / name);
  }
  sync_path(folder_);
  rename_path(staging_ / kHfConfigName, folder_ / kHfConfigName);
  sync_path(folder_);
}

}  // namespace baton
