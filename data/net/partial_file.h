#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>

#include "base/open_file.h"

namespace baton {

// A file that appears at its destination whole, or not at all.
//
// The processes of one machine share one partial file under a lock, so that only one of them does the work
// and a killed one leaves nothing that the next does not reuse. Other machines have their own, since locks
// on a network file system cannot be trusted.
class PartialFile {
 public:
  // If another process is writing the same file, waits for it and passes the file's size to `on_growth`. It
  // stops waiting if the size stays the same for `patience`. Makes missing folders.
  PartialFile(std::filesystem::path destination, std::chrono::milliseconds patience,
              const std::function<void(int64_t)>& on_growth);
  ~PartialFile();
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;

  // Whether the destination is in place, by `commit` or by the process that was waited for.
  bool done() const { return done_; }
  int64_t size() const { return size_; }

  void append(std::string_view bytes);
  void clear();
  void commit();

 private:
  void open(const std::filesystem::path& path);
  bool lock(std::chrono::milliseconds patience, const std::function<void(int64_t)>& on_growth) const;
  bool is_at(const std::filesystem::path& path) const;
  void check(bool succeeded) const;

  std::filesystem::path destination_;
  std::optional<OpenFile> file_;
  int64_t size_ = 0;
  bool done_ = false;
};

}  // namespace baton
