#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>

#include "base/open_file.h"
#include "checkpointing/run_lock.h"
#include "engine/comm/communicator.h"

namespace baton {

// The folder inside `output_dir` that a program locks while it writes the log there.
inline constexpr std::string_view kLogLockFolder = ".log";

inline std::filesystem::path metrics_file_in(const std::filesystem::path& output_dir) {
  return output_dir / "metrics.jsonl";
}

// Whether `file` is a regular file that is not empty.
bool has_content(const std::filesystem::path& file);

// A job's exclusive right to append to metrics.jsonl, which the first rank holds. A killed job has logged
// steps that it never saved, and this job will take them again. So claiming the log also recovers it: every
// line after the step that this job starts from is dropped.
class LogClaim {
 public:
  // `lock` must keep other jobs from the log. Unless `backup` is empty, the log is copied there before it is
  // cut.
  LogClaim(std::shared_ptr<const RunLock> lock, const std::filesystem::path& file, int64_t step,
           const std::filesystem::path& backup);

  // False once the lock is lost, or the file has been deleted, moved or replaced.
  bool is_valid() const { return lock_->is_held() && file_.is_still_named(); }

 private:
  std::shared_ptr<const RunLock> lock_;
  OpenFile file_;
};

// Tells every rank whether the first rank's claim is still valid. All ranks call it together.
bool still_owns_log(const std::optional<LogClaim>& claim, const Communicator& world);

}  // namespace baton
