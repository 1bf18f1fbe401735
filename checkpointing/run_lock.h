#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>

#include "base/error.h"
#include "base/files.h"

namespace baton {

// Keeps other jobs out of a folder, in two ways. The first is the kernel's lock on a file there, which is
// released when its process ends. On some mounts that lock does not reach other nodes, so the file is also a
// lease, which a thread keeps renewing.
class RunLock {
 public:
  static constexpr std::chrono::milliseconds kLease{20'000};

  // Makes the folder if needed. Waits up to `patience` for a job that is just ending, and then throws an
  // InputError that names the holder's host and process. A holder on another node counts as dead if it has
  // not renewed the file for the time `lease`.
  RunLock(const std::filesystem::path& folder, std::chrono::milliseconds patience, const Notify& notify,
          const Heartbeat& heartbeat = {}, std::chrono::milliseconds lease = kLease);
  ~RunLock();
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;

  // Declares that this job will change the folder. If the lock is released without this call, it restores the
  // lock file that a killed job had left, so the folder's files stay exactly as they were.
  void announce() { abandoned_.reset(); }

  // False once the folder has been deleted, moved or taken over. Any thread may ask.
  bool is_held() const { return file_->is_still_named(); }
  void require_held() const;  // Throws Error.

 private:
  void acquire(std::chrono::milliseconds patience, const Notify& notify, const Heartbeat& heartbeat,
               std::chrono::milliseconds lease);

  std::filesystem::path path_;
  std::optional<OpenFile> file_;
  std::optional<std::string> abandoned_;  // The text of the file that a killed job left.
  std::jthread renewer_;
};

}  // namespace baton
