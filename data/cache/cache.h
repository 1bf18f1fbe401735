#pragma once

// A file is either whole or absent under its name in the cache, whatever is killed and whoever else writes.

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "data/io/progress.h"

namespace baton {

// The conventional mark of a folder that backups, and Baton's own search for data, leave out.
inline constexpr std::string_view kCacheTag = "CACHEDIR.TAG";

// The folders that hold prepared data. Nothing on disk is touched until something has to be written.
class Cache {
 public:
  // An empty `folder` is the user's cache, with a temporary folder of the user's own behind it.
  Cache(const std::string& folder, Notify notify);

  // The places where the entry `name` exists.
  std::vector<std::filesystem::path> find(const std::filesystem::path& name) const;

  // The folder to write in, cleared of what killed writers left. Throws InputError if there is none.
  const std::filesystem::path& writable();

  // Gives the entry `name`, where it exists and can be linked, a second name.
  void link(const std::filesystem::path& name, const std::filesystem::path& second) const;

  // Stores a text that only saves time, and so is dropped silently where it cannot be written.
  void remember(const std::string& name, std::string_view text);

  // Each copy of a remembered text, of which it reads the first 256 bytes.
  std::vector<std::string> recall(const std::string& name) const;

 private:
  std::filesystem::path preferred_;
  std::filesystem::path fallback_;
  std::filesystem::path writable_;
  Notify notify_;
};

// A file being written in the cache's folder. Unless it is committed, it goes away.
class DraftFile {
 public:
  explicit DraftFile(const std::filesystem::path& folder);
  ~DraftFile();

  OpenFile& file() { return file_; }

  // Syncs it and renames it.
  void commit(const std::filesystem::path& destination);

 private:
  OpenFile file_;
};

// The right to make one entry, so that processes that want the same do the work once. It only saves time:
// where the file system has no locks, each makes the entry and the last rename wins.
class EntryLock {
 public:
  // Waits for any other holder, passing on its progress, unless that stands still for a minute.
  EntryLock(const std::filesystem::path& entry, const DataObserver& observer);
  ~EntryLock();

  // The caller's observer, but with progress that those who wait can see.
  DataObserver observer() const;

 private:
  OpenFile file_;
  const DataObserver& observer_;
};

}  // namespace baton
