#include "data/cache/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <ctime>
#include <thread>

#include "base/host.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTagText = "Signature: 8a477f597d28d172789f06886806bc55\n";
constexpr std::string_view kWriteAdvice = "Make room, or set data.cache_dir to another folder.";
constexpr time_t kAbandonedAfterSeconds = 24 * 60 * 60;
constexpr std::chrono::seconds kPatience{60};

// What the holder of a lock writes into it: a count of its reports, bytes done, and bytes in all.
using SharedProgress = std::array<int64_t, 3>;

[[noreturn]] void refuse_write(const fs::path& path) {
  const int error = errno;
  throw Error("{}", describe_failure("write", path, error, kWriteAdvice));
}

fs::path from_environment(const char* name, const fs::path& below) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value / below : fs::path();
}

fs::path user_cache() {
  for (const fs::path& folder :
       {from_environment("BATON_CACHE_DIR", "data"), from_environment("XDG_CACHE_HOME", "baton/data"),
        from_environment("HOME", ".cache/baton/data")}) {
    if (!folder.empty()) return folder;
  }
  return {};
}

fs::path temporary_cache() {
  const fs::path name = fmt::format("baton-data-{}", geteuid());
  const fs::path chosen = from_environment("TMPDIR", name);
  return chosen.empty() ? "/tmp" / name : chosen;
}

// Any user can create a folder of this name in /tmp, so it is trusted only if it is ours and closed to
// others.
bool is_private(const fs::path& folder) {
  struct stat status{};
  return lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

// Removes the drafts of writers that have died. A writer locks its draft, so a draft that can be locked has
// no writer. But on some file systems a lock does not reach other hosts, so their drafts are kept for a day.
void sweep(const fs::path& drafts) {
  std::error_code error;
  for (fs::directory_iterator entry(drafts, error), end; !error && entry != end; entry.increment(error)) {
    const auto file = OpenFile::try_open(entry->path(), O_RDWR | O_NOFOLLOW);
    if (!file) continue;
    const bool old = std::time(nullptr) - file->status().st_mtime > kAbandonedAfterSeconds;
    const bool ours = file->path().stem() == host_name() || file->path().extension() == ".lock";
    const bool locked = flock(file->descriptor(), LOCK_EX | LOCK_NB) == 0;
    const bool dead = locked ? ours || old : old && errno != EWOULDBLOCK;
    if (dead && file->is_still_named()) unlink(file->path().c_str());
  }
}

std::error_code make_ready(const fs::path& folder) {
  if (folder.empty()) return std::make_error_code(std::errc::no_such_file_or_directory);
  std::error_code error;
  fs::create_directories(folder / "drafts", error);
  if (error) return error;
  if (access(folder.c_str(), W_OK) != 0) return {errno, std::generic_category()};
  if (auto tag = OpenFile::try_open(folder / kCacheTag, O_WRONLY | O_CREAT | O_EXCL, kWriteAdvice))
    tag->write(kTagText);
  sweep(folder / "drafts");
  return {};
}

OpenFile create(const fs::path& path, int flags) {
  auto file = OpenFile::try_open(path, O_RDWR | O_CREAT | flags, kWriteAdvice);
  if (!file) refuse_write(path);
  return std::move(*file);
}

// Waits for the lock for as long as `keep_waiting` returns true. Returns false if `sweep` or an earlier
// holder has removed the file meanwhile.
bool lock(const OpenFile& file, const std::function<bool()>& keep_waiting) {
  while (flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK && keep_waiting()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return file.is_still_named();
}

OpenFile create_draft(const fs::path& folder) {
  while (true) {
    const auto now = std::chrono::system_clock::now().time_since_epoch().count();
    OpenFile file =
        create(folder / "drafts" / fmt::format("{}.{}-{}", host_name(), syscall(SYS_gettid), now), O_EXCL);
    if (lock(file, [] { return true; })) return file;
  }
}

OpenFile take_lock(const fs::path& entry, const DataObserver& observer) {
  while (true) {
    OpenFile file = create(entry.parent_path() / "drafts" / (entry.filename().string() + ".lock"), 0);
    SharedProgress seen{};
    auto deadline = std::chrono::steady_clock::now() + kPatience;
    const auto relay = [&] {
      SharedProgress now{};
      if (pread(file.descriptor(), &now, sizeof now, 0) == sizeof now && now != seen) {
        seen = now;
        deadline = std::chrono::steady_clock::now() + kPatience;
        observer.progress("waiting for another process to prepare the same data", now[1], now[2]);
      }
      return std::chrono::steady_clock::now() < deadline;
    };
    if (lock(file, relay)) return file;
  }
}

}  // namespace

Cache::Cache(const std::string& folder, Notify notify)
    : preferred_(folder.empty() ? user_cache() : expand_home(folder) / "prepared"),
      fallback_(folder.empty() ? temporary_cache() : fs::path()),
      notify_(std::move(notify)) {}

std::vector<fs::path> Cache::find(const fs::path& name) const {
  std::vector<fs::path> found;
  std::error_code ignored;
  if (!preferred_.empty() && fs::exists(preferred_ / name, ignored)) found.push_back(preferred_ / name);
  if (is_private(fallback_) && fs::exists(fallback_ / name, ignored)) found.push_back(fallback_ / name);
  return found;
}

void Cache::link(const fs::path& name, const fs::path& second) const {
  for (const fs::path& entry : find(name)) {
    const fs::path link = (entry == preferred_ / name ? preferred_ : fallback_) / second;
    std::error_code ignored;
    fs::create_directories(link.parent_path(), ignored);
    fs::create_hard_link(entry, link, ignored);
  }
}

const fs::path& Cache::writable() {
  if (!writable_.empty()) return writable_;
  const std::error_code error = make_ready(preferred_);
  if (!error) return writable_ = preferred_;
  const std::string problem = preferred_.empty() ? "there is no cache folder, since HOME is not set"
                                                 : fmt::format("cannot write the cache folder {}: {}",
                                                               preferred_.string(), error.message());
  mkdir(fallback_.c_str(), S_IRWXU);
  if (!is_private(fallback_) || make_ready(fallback_)) {
    throw InputError("{}. Set data.cache_dir to a folder that you can write.", problem);
  }
  notify_(fmt::format("{}. Using {}; set data.cache_dir to choose another.", problem, fallback_.string()));
  return writable_ = fallback_;
}

std::vector<std::string> Cache::recall(const std::string& name) const {
  std::vector<std::string> texts;
  std::array<char, 256> buffer{};
  for (const fs::path& path : find(name)) {
    if (auto file = OpenFile::try_open(path, O_RDONLY)) texts.emplace_back(file->read(buffer));
  }
  return texts;
}

void Cache::remember(const std::string& name, std::string_view text) try {
  DraftFile draft(writable());
  draft.file().write(text);
  std::error_code ignored;
  fs::create_directories((writable() / name).parent_path(), ignored);
  draft.commit(writable() / name);
} catch (const Error&) {
  return;
}

DraftFile::DraftFile(const fs::path& folder) : file_(create_draft(folder)) {}

DraftFile::~DraftFile() { unlink(file_.path().c_str()); }

void DraftFile::commit(const fs::path& destination) {
  file_.sync();
  if (rename(file_.path().c_str(), destination.c_str()) != 0) refuse_write(destination);
  sync_path(destination.parent_path());
}

EntryLock::EntryLock(const fs::path& entry, const DataObserver& observer)
    : file_(take_lock(entry, observer)), observer_(observer) {}

EntryLock::~EntryLock() { unlink(file_.path().c_str()); }

DataObserver EntryLock::observer() const {
  return {observer_.notify,
          [this, reports = int64_t{0}](std::string_view activity, int64_t done, int64_t total) mutable {
            const SharedProgress now{++reports, done, total};
            [[maybe_unused]] const ssize_t unimportant = pwrite(file_.descriptor(), &now, sizeof now, 0);
            observer_.progress(activity, done, total);
          }};
}

}  // namespace baton
