#include "checkpointing/run_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <sstream>
#include <system_error>
#include <utility>

#include "base/host.h"

namespace baton {

namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kRetryInterval(20);
constexpr int kRenewalsPerLease = 40;

// Two processes for which this text is equal can see each other in /proc.
std::string process_space() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code unknown;
  return fmt::format("{}/{}", boot, fs::read_symlink("/proc/self/ns/pid", unknown).string());
}

// The text of a lock's file. Earlier versions wrote only the first line.
std::string signature() {
  return fmt::format("process {} on {}\n{}\n", ::getpid(), host_name(), process_space());
}

std::string holder_of(const std::string& text) {
  return text.empty() ? "which is just starting" : text.substr(0, text.find('\n'));
}

// Whether the holder ran on this machine and has ended, which shows in /proc having no program file for it. A
// holder with this process's own id has also ended: that id comes from a lock that this process could not
// remove, or from a container that was restarted.
bool has_ended_here(const std::string& text) {
  std::string word;
  int64_t process = 0;
  std::string host;
  std::string space;
  std::istringstream(text) >> word >> process >> word >> host >> space;
  if (host != host_name() || (!space.empty() && space != process_space())) return false;
  std::error_code error;
  return process == ::getpid() || (!fs::exists(fmt::format("/proc/{}/exe", process), error) && !error);
}

// Where the file system has no locks, the lease alone decides.
bool is_locked_by_another(const OpenFile& file) {
  return ::flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0 && (errno == EWOULDBLOCK || errno == EINTR);
}

std::string text_of(const OpenFile& file) {
  std::array<char, 512> text{};
  if (::pread(file.descriptor(), text.data(), text.size() - 1, 0) < 0 && errno != EACCES && errno != ESTALE)
    throw InputError("{}", describe_failure("read", file.path(), errno));
  return text.data();
}

// The sync is what shows the text to other nodes.
bool overwrite(const OpenFile& file, const std::string& text) {
  return ::pwrite(file.descriptor(), text.data(), text.size(), 0) == std::ssize(text) &&
         (::fdatasync(file.descriptor()) == 0 || errno == EINVAL);
}

// A renewal that fails is made up for by the next.
void renew(const std::stop_token& stop, const OpenFile& file, std::chrono::milliseconds interval) {
  const std::string text = signature();
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  for (int64_t count = 1; !stopped.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); });
       ++count)
    overwrite(file, fmt::format("{}renewal {}\n", text, count));
}

}  // namespace

RunLock::RunLock(const fs::path& folder, std::chrono::milliseconds patience, const Notify& notify,
                 const Heartbeat& heartbeat, std::chrono::milliseconds lease)
    : path_(folder / ".baton-lock") {
  try {
    make_folders(folder);
    acquire(patience, notify, heartbeat, lease);
  } catch (const Error& error) {
    throw InputError("{}", error.what());
  }
  // Another job that is looking at the new file locks it for a moment.
  while (is_locked_by_another(*file_)) std::this_thread::sleep_for(kRetryInterval);
  if (!overwrite(*file_, signature())) {
    const int error = errno;
    try_remove_tree(path_);
    throw InputError("{}", describe_failure("write", path_, error));
  }
  renewer_ = std::jthread(renew, std::cref(*file_), lease / kRenewalsPerLease);
}

// The lock belongs to whoever creates the file. A job that takes over therefore removes the old file first,
// and that is how a holder that was only stalled learns that it has lost the lock.
void RunLock::acquire(std::chrono::milliseconds patience, const Notify& notify, const Heartbeat& heartbeat,
                      std::chrono::milliseconds lease) {
  const Clock::time_point start = Clock::now();
  std::optional<std::string> first_text;
  bool has_told = false;
  for (;; std::this_thread::sleep_for(kRetryInterval)) {
    if (heartbeat) heartbeat();
    file_ = OpenFile::open(path_, O_RDWR | O_CREAT | O_EXCL);
    if (file_) return;

    // A network file system shows another node's writes only to a file that is opened afresh.
    const std::optional<OpenFile> other = OpenFile::open(path_, O_RDWR | O_NOFOLLOW);
    if (!other) continue;
    const bool is_locked = is_locked_by_another(*other);
    const std::string text = text_of(*other);
    if (!first_text) first_text = text;
    const bool is_renewed = text != *first_text;
    const Clock::duration waited = Clock::now() - start;

    if (!is_locked && (has_ended_here(text) || (!is_renewed && waited >= lease))) {
      abandoned_ = text;
      if (other->is_still_named()) remove_tree(path_);
    } else if ((is_locked || is_renewed) && waited >= patience) {
      throw InputError("{} is in use by another job ({}). Wait for it, stop it, or use another folder.",
                       path_.parent_path().string(), holder_of(text));
    } else if (!is_locked && !is_renewed && waited >= lease / 4 && !std::exchange(has_told, true)) {
      notify(fmt::format("waiting up to {} s to be sure that the last job in {} ({}) has ended",
                         lease.count() / 1000, path_.parent_path().string(), holder_of(text)));
    }
  }
}

void RunLock::require_held() const {
  if (is_held()) return;
  throw Error(
      "{} is no longer this job's folder: it was deleted or moved, or another job has taken it over. This "
      "job stops, and writes nothing more there.",
      path_.parent_path().string());
}

RunLock::~RunLock() {
  renewer_ = {};
  if (!is_held()) return;
  const bool is_put_back =
      abandoned_ && ::ftruncate(file_->descriptor(), 0) == 0 && overwrite(*file_, *abandoned_);
  if (!is_put_back) try_remove_tree(path_);
}

}  // namespace baton
