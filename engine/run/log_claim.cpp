#include "engine/run/log_claim.h"

#include <utility>

#include "base/files.h"
#include "engine/monitor/metrics_log.h"

namespace baton {
namespace {

OpenFile recover_log(const std::filesystem::path& file, int64_t step, const std::filesystem::path& backup) {
  if (!backup.empty() && is_taken(file)) std::filesystem::copy_file(file, backup);
  if (has_content(file)) cut_metrics_log(file, step);
  return OpenFile::create(file);
}

}  // namespace

bool has_content(const std::filesystem::path& file) {
  std::error_code absent;
  return std::filesystem::file_size(file, absent) > 0 && !absent;
}

LogClaim::LogClaim(std::shared_ptr<const RunLock> lock, const std::filesystem::path& file, int64_t step,
                   const std::filesystem::path& backup)
    : lock_(std::move(lock)), file_(recover_log(file, step, backup)) {}

bool still_owns_log(const std::optional<LogClaim>& claim, const Communicator& world) {
  return world.max(claim && !claim->is_valid() ? 1 : 0) == 0;
}

}  // namespace baton
