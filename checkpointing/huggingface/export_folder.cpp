#include "checkpointing/huggingface/export_folder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "base/files.h"
#include "checkpointing/huggingface/config.h"
#include "checkpointing/huggingface/shards.h"
#include "checkpointing/json.h"
#include "checkpointing/lora/peft_layout.h"
#include "checkpointing/manifest.h"

namespace baton {

namespace fs = std::filesystem;

namespace {

// This file has a line for each file that the last export wrote, and the line "run/ID" for its run. A file's
// name has no slash, so the two cannot be confused.
constexpr std::string_view kRecordName = ".baton-export";
constexpr std::string_view kRunPrefix = "run/";

// A folder loads only if it has one of these.
constexpr std::string_view kConfigNames[] = {kHfConfigName, kPeftConfigName};

}  // namespace

void require_other_folder(const StoredModel& model, const fs::path& out) {
  std::error_code absent;
  if (fs::equivalent(out, model.folder, absent))
    throw InputError("{} is the model that is being exported. Export to another folder.", out.string());
  if (model.base && fs::equivalent(out, model.base->folder, absent))
    throw InputError("{} is the base that the adapter needs. Export to another folder.", out.string());
}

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
  for (const std::string_view name :
       {kHfConfigName, kHfWeightsName, kHfIndexName, kPeftConfigName, kManifestName})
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
  const bool is_whole = std::ranges::any_of(kConfigNames, [&](std::string_view name) {
    return is_taken(folder_ / name) && std::ranges::count(earlier_.names, name) > 0;
  });
  return is_whole && (own_.run_id.empty() || own_.run_id != earlier_.run_id);
}

void ExportFolder::refuse_to_replace() const {
  throw InputError(
      "{} holds the export of another run or model, which would be lost. Export to a new folder, or remove "
      "that one.",
      folder_.string());
}

void ExportFolder::publish() const {
  const auto for_each = [&](const Record& record, bool configs, const auto& act) {
    for (const std::string& name : record.names) {
      if (configs == (std::ranges::count(kConfigNames, name) > 0)) act(name);
    }
    sync_path(folder_);
  };
  const auto remove = [&](const std::string& name) { remove_tree(folder_ / name); };
  const auto move_in = [&](const std::string& name) { rename_path(staging_ / name, folder_ / name); };
  for (const std::string& name : own_.names) sync_path(staging_ / name);
  for_each(earlier_, /*configs=*/true, remove);
  for_each(earlier_, /*configs=*/false, remove);
  own_.write(folder_);
  for_each(own_, /*configs=*/false, move_in);
  for_each(own_, /*configs=*/true, move_in);
}

}  // namespace baton
