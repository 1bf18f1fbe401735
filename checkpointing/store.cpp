// A checkpoint is committed by one rename. Every rank writes and syncs its files in a staging folder. One
// rank then adds the manifest and renames the folder to global_step<N>. A crash before the rename leaves only
// a staging folder, which the next job removes.

#include "checkpointing/store.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <random>

#include "checkpointing/run_lock.h"

namespace baton {

namespace fs = std::filesystem;

namespace {

// No other folder's name starts as a checkpoint's does, so the pattern global_step* matches only complete
// checkpoints.
constexpr std::string_view kCommitted = "global_step";
constexpr std::string_view kStaging = ".staging-";
constexpr std::string_view kPruned = ".pruned-";
constexpr std::string_view kDamaged = "damaged-";
constexpr std::string_view kRewound = "rewound-to-";
constexpr std::string_view kLatest = "latest";
constexpr std::string_view kKeep = "KEEP";

// What `latest` says, fit for a message; empty if it cannot be read.
std::string read_latest(const fs::path& path) {
  try {
    std::string text = PosixReader(path).read_all(256);
    std::erase_if(text, [](char c) { return c <= ' ' || c > '~'; });
    return text;
  } catch (const InputError&) {
    return "";
  }
}

// For tidying up. A failure here only wastes disk space.
template <typename Action>
void tidy(const Notify& notify, Action action) {
  try {
    action();
  } catch (const Error& error) {
    notify(fmt::format("every checkpoint is safe, but old files remain: {}", error.what()));
  }
}

}  // namespace

CheckpointStore::CheckpointStore(const fs::path& output_dir, std::shared_ptr<const RunLock> lock)
    : folder_(output_dir / "checkpoints"), lock_(std::move(lock)) {}

std::string CheckpointStore::name_of(int64_t step) { return fmt::format("{}{}", kCommitted, step); }

std::optional<int64_t> CheckpointStore::step_of(const std::string& name) {
  if (!name.starts_with(kCommitted)) return std::nullopt;
  int64_t step = -1;
  std::from_chars(name.data() + kCommitted.size(), name.data() + name.size(), step);
  if (step < 0 || name != name_of(step)) return std::nullopt;
  return step;
}

fs::path CheckpointStore::path_of(const std::string& name) const { return folder_ / name; }

fs::path CheckpointStore::latest_file() const { return folder_ / kLatest; }

std::vector<std::string> CheckpointStore::list() const {
  std::vector<std::string> names = list_folder(folder_);
  std::erase_if(names, [](const std::string& name) { return !step_of(name); });
  std::ranges::sort(names, std::greater(), step_of);
  return names;
}

std::vector<std::string> CheckpointStore::list_damaged() const {
  std::vector<std::string> names = list_folder(folder_);
  std::erase_if(names, [](const std::string& name) { return !name.starts_with(kDamaged); });
  return names;
}

void CheckpointStore::require_lock() const {
  if (lock_) lock_->require_held();
}

// If a job's rank 0 dies, its lock is released while its other ranks may still be writing. The random part of
// the name keeps them out of the next job's staging folder.
fs::path CheckpointStore::begin(int64_t step) const {
  require_lock();
  fs::path staging =
      unused_path(folder_, kStaging, fmt::format("{}-{:08x}", name_of(step), std::random_device()()));
  make_folders(staging);
  return staging;
}

void CheckpointStore::commit(const fs::path& staging, const Manifest& manifest) const {
  require_lock();
  const std::string name = name_of(manifest.state.step);
  if (is_taken(path_of(name))) {
    throw Error("cannot save {}: it already exists. Is another job writing this folder?",
                path_of(name).string());
  }
  // If each node has a folder of this name of its own, some files are missing here. Without this check, the
  // job would commit incomplete checkpoints and prune the complete ones.
  for (const FileRecord& file : manifest.files) {
    if (!is_taken(staging / file.name)) {
      throw Error(
          "cannot save {}: another rank wrote {}, and rank 0 does not see it. Put output_dir on a file "
          "system that all nodes share.",
          name, (staging / file.name).string());
    }
  }
  write_text(staging / kManifestName, manifest_text(manifest)).sync();
  sync_path(staging);
  rename_path(staging, path_of(name));
  sync_path(folder_);
  point_latest_at(name);
}

void CheckpointStore::prune(int64_t keep, const Notify& notify) const {
  tidy(notify, [&] {
    const std::vector<std::string> names = list();
    if (keep <= 0 || std::ssize(names) <= keep || (lock_ && !lock_->is_held())) return;
    for (const std::string& old : std::span(names).subspan(keep)) {
      tidy(notify, [&] {
        if (!is_protected(old)) rename_path(path_of(old), unused_path(folder_, kPruned, old));
      });
    }
    remove_leftovers(kPruned, notify);
  });
}

void CheckpointStore::protect(const std::string& name, std::string_view reason) const {
  replace_file(path_of(name) / kKeep, fmt::format("{}\n", reason));
}

bool CheckpointStore::is_protected(const std::string& name) const { return is_taken(path_of(name) / kKeep); }

void CheckpointStore::abandon(const fs::path& staging) const noexcept {
  if (staging.filename().native().starts_with(kStaging)) try_remove_tree(staging);
}

fs::path CheckpointStore::set_aside(const std::string& name) const {
  fs::path aside = unused_path(folder_, kDamaged, name);
  rename_path(path_of(name), aside);
  sync_path(folder_);
  return aside;
}

fs::path CheckpointStore::rewind_to(const std::string& name) const {
  if (std::ranges::count(list(), name) == 0)
    throw InputError("{} is not a checkpoint.", path_of(name).string());
  return move_away(*step_of(name) + 1, name);
}

fs::path CheckpointStore::make_way_for(int64_t step) const { return move_away(step, name_of(step)); }

fs::path CheckpointStore::move_away(int64_t first_step, const std::string& label) const {
  const std::vector<std::string> names = list();
  const auto kept =
      std::ranges::find_if(names, [&](const std::string& name) { return *step_of(name) < first_step; });
  if (kept == names.begin()) return {};
  fs::path later = unused_path(folder_, kRewound, label);
  make_folders(later);
  for (auto newer = names.begin(); newer != kept; ++newer) rename_path(path_of(*newer), later / *newer);
  sync_path(later);
  if (kept != names.end()) point_latest_at(*kept);
  return later;
}

void CheckpointStore::recover(const std::string& current, const Notify& notify) const {
  remove_leftovers(kStaging, notify);
  remove_leftovers(kPruned, notify);

  if (current.empty()) return;
  const fs::path latest = latest_file();
  const bool present = is_taken(latest);
  const std::string named = read_latest(latest);
  if (named == current) return;
  const char* whereabouts = is_taken(path_of(named)) ? "" : ", which does not exist";
  const std::string fault = !present        ? "was missing"
                            : named.empty() ? "named nothing"
                                            : fmt::format("named {}{}", named, whereabouts);
  point_latest_at(current);
  notify(
      fmt::format("{} {}; it now names {}, the newest intact checkpoint.", latest.string(), fault, current));
}

// No newline, as in DeepSpeed, whose users' scripts join the text to a path.
void CheckpointStore::point_latest_at(const std::string& name) const { replace_file(latest_file(), name); }

void CheckpointStore::remove_leftovers(std::string_view prefix, const Notify& notify) const {
  for (const std::string& name : list_folder(folder_)) {
    if (!name.starts_with(prefix)) continue;
    tidy(notify, [&] {
      sync_path(folder_);  // A power cut must not bring back a checkpoint's name without its files.
      remove_tree(folder_ / name);
    });
  }
}

}  // namespace baton
