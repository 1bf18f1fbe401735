#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>

#include "base/error.h"
#include "base/files.h"

namespace baton {

// Keeps other jobs out of a folder, in two ways. The kernel's lock on a file there ends with its process, but
// on some mounts it does not reach other nodes. So the file is also a lease, which a thread keeps renewing.
class RunLock {
 public:
  static constexpr std::chrono::milliseconds kLease{20'000};

  // Makes the folder if needed. Waits up to `patience` for a job that is just dying, then throws InputError
  // naming the holder's host and process. A holder on another node counts as dead after a silent `lease`.
  RunLock(const std::filesystem::path& folder, std::chrono::milliseconds patience, const Notify& notify,
          const Heartbeat& heartbeat = {}, std::chrono::milliseconds lease = kLease);
  ~RunLock();
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;

  // Says that this job will change the folder. A lock that ends without this puts back the file of a killed
  // job, and so leaves the folder's files as they were.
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
