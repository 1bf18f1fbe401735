#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <string_view>

#include "base/files.h"

namespace baton {

// A whole file, mapped for reading at random. It keeps no descriptor, so a run may have any number of them.
// A file that is deleted, or replaced by a rename, keeps its bytes. One that is written in place does not,
// and both `read` and `require_unchanged` throw an Error that says so. Any thread may call them.
class MappedFile {
 public:
  // Compares the file with what it held at the start. `was_written` is false if its mtime is still the same.
  using Verify = std::function<bool(bool was_written)>;

  explicit MappedFile(const OpenFile& file);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::filesystem::path& path() const { return path_; }

  // To be read only inside `read`.
  std::string_view bytes() const { return bytes_; }

  // Calls `reader`. Touching a page that the file has lost is an Error here, where it would be SIGBUS.
  void read(const std::function<void()>& reader) const;

  // Call this after a read, to confirm that the file had not changed. It calls `verify` only if the file's
  // times have changed, which touch, chmod or a new link also cause.
  void require_unchanged(const Verify& verify) const;

  // Asks for a range that will be read in order, which would otherwise arrive a page at a time.
  void prefetch(int64_t offset, int64_t size) const;

 private:
  class Reading;

  [[noreturn]] void refuse_change() const;

  std::filesystem::path path_;
  std::string_view bytes_;
  mutable std::atomic<bool> lost_pages_ = false;
  mutable std::mutex mutex_;
  mutable struct stat verified_;
};

}  // namespace baton
