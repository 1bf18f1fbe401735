#pragma once

// The cache of downloaded and tokenized data. A file gets its name there by a rename, so it is either whole
// or absent, even if a writer is killed or several write at once.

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
  // If `folder` is empty, the user's cache folder is used, and a private temporary folder if that cannot be
  // written.
  Cache(const std::string& folder, Notify notify);

  // The places where the entry `name` exists.
  std::vector<std::filesystem::path> find(const std::filesystem::path& name) const;

  // The folder to write in, after removing the drafts that killed writers left. Throws InputError if no
  // folder can be written.
  const std::filesystem::path& writable();

  // Makes `second` a hard link to the entry `name`, if the entry exists and the file system allows it.
  void link(const std::filesystem::path& name, const std::filesystem::path& second) const;

  // Stores a text that could be computed again. A failure to write it is therefore ignored.
  void remember(const std::string& name, std::string_view text);

  // The first 256 bytes of each stored copy of such a text.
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

// A lock on making one entry, so that several processes that need it do the work once. It only saves time.
// Where the file system has no locks, each process makes the entry and the last rename wins.
class EntryLock {
 public:
  // Waits for any other holder, passing on its progress, unless that stands still for a minute.
  EntryLock(const std::filesystem::path& entry, const DataObserver& observer);
  ~EntryLock();

  // An observer that reports to the caller's, and also shows the progress to the processes that are waiting.
  DataObserver observer() const;

 private:
  OpenFile file_;
  const DataObserver& observer_;
};

}  // namespace baton
