#include "data/net/partial_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/host.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPollInterval{20};

}  // namespace

PartialFile::PartialFile(fs::path destination, std::chrono::milliseconds patience,
                         const std::function<void(int64_t)>& on_growth)
    : destination_(std::move(destination)) {
  std::error_code ignored;  // Opening the file tells the cause.
  fs::create_directories(destination_.parent_path(), ignored);
  const std::string stem = fmt::format("{}.{}", destination_.string(), host_name());
  do {
    open(stem + ".incomplete");
    if (!lock(patience, on_growth)) open(fmt::format("{}-{}.incomplete", stem, syscall(SYS_gettid)));
    done_ = is_at(destination_);
  } while (!done_ && !is_at(file_->path()));  // Its writer gave up and removed it.
  if (!done_) clear();
}

PartialFile::~PartialFile() {
  if (!done_) unlink(file_->path().c_str());
}

void PartialFile::open(const fs::path& path) {
  file_ = OpenFile::try_open(path, O_WRONLY | O_CREAT);
  if (!file_) {
    throw InputError("cannot write in {}: {}. Choose a cache folder that you can write.",
                     destination_.parent_path().string(), std::strerror(errno));
  }
}

bool PartialFile::lock(std::chrono::milliseconds patience,
                       const std::function<void(int64_t)>& on_growth) const {
  int64_t size = 0;
  for (auto deadline = Clock::now() + patience; Clock::now() < deadline;) {
    if (flock(file_->descriptor(), LOCK_EX | LOCK_NB) == 0) return true;
    if (errno != EWOULDBLOCK &&
        errno != EINTR) {  // A file system without locks, where nobody uses this file.
      unlink(file_->path().c_str());
      return false;
    }
    if (struct stat status{}; fstat(file_->descriptor(), &status) == 0 && status.st_size != size) {
      size = status.st_size;
      on_growth(size);
      deadline = Clock::now() + patience;
    }
    std::this_thread::sleep_for(kPollInterval);
  }
  return false;
}

bool PartialFile::is_at(const fs::path& path) const {
  struct stat opened{};
  struct stat named{};
  return fstat(file_->descriptor(), &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

void PartialFile::check(bool succeeded) const {
  if (!succeeded) throw Error("cannot write {}: {}.", destination_.string(), std::strerror(errno));
}

void PartialFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(file_->descriptor(), bytes.data(), bytes.size(), size_);
    if (written < 0 && errno == EINTR) continue;
    check(written > 0);
    bytes.remove_prefix(written);
    size_ += written;
  }
}

void PartialFile::clear() {
  check(ftruncate(file_->descriptor(), 0) == 0);
  size_ = 0;
}

void PartialFile::commit() {
  check(fsync(file_->descriptor()) == 0 && rename(file_->path().c_str(), destination_.c_str()) == 0);
  done_ = true;
}

}  // namespace baton
