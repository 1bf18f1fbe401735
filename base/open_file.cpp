#include "base/open_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <system_error>
#include <utility>

#include "base/error.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

std::string_view advice_for(int error) {
  switch (error) {
    case ENOSPC:
      return "The disk is full: free some space on it, then run the same command again.";
    case EDQUOT:
      return "Free some space or have the quota raised, then run the same command again.";
    case EFBIG:
      return "Raise the limit on file size (ulimit -f), or use another file system.";
    case EROFS:
      return "The disk is read-only: mount it for writing, or use another folder.";
    case EACCES:
    case EPERM:
      return "Check the owner and permissions of it and of the folders above it.";
    case EMFILE:
    case ENFILE:
      return "Raise the limit on open files (ulimit -n).";
    case EIO:
    case ESTALE:
      return "Check the disk or the file server.";
    default:
      return "";
  }
}

int open_path(const fs::path& path, int flags) {
  return uninterrupted([&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); });
}

int open_or_refuse(const fs::path& path) {
  const int descriptor = open_path(path, O_RDONLY);
  if (descriptor < 0) refuse_read(path);
  return descriptor;
}

}  // namespace

std::string describe_failure(std::string_view action, const fs::path& path, int error,
                             std::string_view advice) {
  if (advice.empty()) advice = advice_for(error);
  return fmt::format("cannot {} {}: {}.{}{}", action, path.string(), std::generic_category().message(error),
                     advice.empty() ? "" : " ", advice);
}

void refuse_read(const fs::path& path) {
  const int error = errno;
  throw InputError("{}", describe_failure("read", path, error));
}

OpenFile::OpenFile(fs::path path, int descriptor, std::string_view write_advice)
    : path_(std::move(path)),
      descriptor_(new int(descriptor),
                  [](const int* open) {
                    if (*open >= 0) ::close(*open);
                    delete open;
                  }),
      write_advice_(write_advice) {}

OpenFile::OpenFile(const fs::path& path) : OpenFile(path, open_or_refuse(path)) {}

std::optional<OpenFile> OpenFile::try_open(const fs::path& path, int flags, std::string_view write_advice) {
  const int descriptor = open_path(path, flags);
  if (descriptor < 0) return std::nullopt;
  return OpenFile(path, descriptor, write_advice);
}

std::optional<OpenFile> OpenFile::open(const fs::path& path, int flags) {
  std::optional<OpenFile> file = try_open(path, flags);
  const int error = errno;
  const bool creates = (flags & O_CREAT) != 0;
  if (file || error == (creates ? EEXIST : ENOENT)) return file;
  throw Error("{}", describe_failure(creates ? "create" : "open", path, error));
}

OpenFile OpenFile::create(const fs::path& path) { return *open(path, O_RDONLY | O_CREAT | O_NONBLOCK); }

struct stat OpenFile::status() const {
  struct stat status{};
  if (::fstat(descriptor(), &status) != 0) refuse_read(path_);
  return status;
}

// A network file system may answer stat(2) from its cache, but asks its server when a file is opened.
bool OpenFile::is_still_named() const {
  const auto means_gone = [] { return errno == ENOENT || errno == ENOTDIR || errno == ESTALE; };
  const std::optional<OpenFile> named = try_open(path_, O_RDONLY | O_NONBLOCK);
  struct stat ours{};
  struct stat theirs{};
  if (!named || ::fstat(descriptor(), &ours) != 0 || ::fstat(named->descriptor(), &theirs) != 0)
    return !means_gone();
  return ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

std::string_view OpenFile::read(std::span<char> buffer) {
  size_t filled = 0;
  while (filled < buffer.size()) {
    const ssize_t count =
        uninterrupted([&] { return ::read(descriptor(), &buffer[filled], buffer.size() - filled); });
    if (count < 0) refuse_read(path_);
    if (count == 0) break;
    filled += count;
  }
  return {buffer.data(), filled};
}

int64_t OpenFile::seek(int64_t offset, int whence) {
  const int64_t position = ::lseek(descriptor(), offset, whence);
  if (position < 0) refuse_read(path_);
  return position;
}

void OpenFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = uninterrupted([&] { return ::write(descriptor(), bytes.data(), bytes.size()); });
    if (count <= 0) fail_to("write", count < 0 ? errno : ENOSPC);
    bytes.remove_prefix(count);
  }
}

void OpenFile::sync() {
  if (uninterrupted([&] { return ::fsync(descriptor()); }) == 0) return;
  // Some network and FUSE file systems have no way to sync a folder.
  if (errno != EINVAL && errno != ENOTSUP) fail_to("sync");
}

void OpenFile::close() {
  if (::close(std::exchange(*descriptor_, -1)) != 0 && errno != EINTR) fail_to("write");
}

void OpenFile::fail_to(std::string_view action, int error) const {
  throw Error("{}", describe_failure(action, path_, error, write_advice_));
}

}  // namespace baton
