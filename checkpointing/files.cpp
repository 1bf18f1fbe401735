#include "checkpointing/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <system_error>
#include <thread>
#include <utility>

#include "base/units.h"

namespace baton {

namespace fs = std::filesystem;

namespace {

std::string_view advice_for(int error) {
  switch (error) {
    case ENOSPC:
      return " The disk is full: free some space on it, then run the same command again.";
    case EDQUOT:
      return " Free some space or have the quota raised, then run the same command again.";
    case EFBIG:
      return " Raise the limit on file size (ulimit -f), or use another file system.";
    case EROFS:
      return " The disk is read-only: mount it for writing, or use another folder.";
    case EACCES:
    case EPERM:
      return " Check the owner and permissions of it and of the folders above it.";
    case EMFILE:
    case ENFILE:
      return " Raise the limit on open files (ulimit -n).";
    case EIO:
    case ESTALE:
      return " Check the disk or the file server.";
    default:
      return "";
  }
}

[[noreturn]] void fail_to(std::string_view action, const fs::path& path, int error = errno) {
  throw Error("{}", describe_failure(action, path, error));
}

[[noreturn]] void fail_to_read(const fs::path& path, int error = errno) {
  if (error == ENOENT || error == ENOTDIR) throw DamagedCheckpoint("{} is missing.", path.string());
  if (error == EIO) throw ReadFailure("{}", describe_failure("read", path, error));
  throw InputError("{}", describe_failure("read", path, error));
}

// Stop signals arrive at any moment, and network file systems let them interrupt a call.
template <typename Call>
auto uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

// A file server that is busy or restarting fails a read now and then.
template <typename Call>
auto retried(Call call) {
  auto result = uninterrupted(call);
  for (const int milliseconds : {50, 200, 800}) {
    if (result >= 0 || errno != EIO) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    result = uninterrupted(call);
  }
  return result;
}

int open_path(const fs::path& path, int flags) {
  return uninterrupted([&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); });
}

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

}  // namespace

std::string describe_failure(std::string_view action, const fs::path& path, int error) {
  return fmt::format("cannot {} {}: {}.{}", action, path.string(), std::generic_category().message(error),
                     advice_for(error));
}

// Without O_NONBLOCK, opening a named pipe would wait for ever.
PosixReader::PosixReader(fs::path path)
    : path_(std::move(path)), descriptor_(retried([&] { return open_path(path_, O_RDONLY | O_NONBLOCK); })) {
  if (descriptor_ < 0) fail_to_read(path_);
  struct stat status{};
  const int error = retried([&] { return ::fstat(descriptor_, &status); }) == 0 ? 0 : errno;
  if (error != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    if (error != 0) fail_to_read(path_, error);
    throw DamagedCheckpoint("{} is not a regular file.", path_.string());
  }
  size_ = status.st_size;
}

PosixReader::~PosixReader() { ::close(descriptor_); }

void PosixReader::read(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t got = retried([&] { return ::pread(descriptor_, bytes.data(), bytes.size(), offset); });
    if (got < 0) fail_to_read(path_);
    if (got == 0) {
      throw DamagedCheckpoint("{} is truncated: it ends before byte {}.", path_.string(),
                              format_count(offset + 1));
    }
    offset += got;
    bytes = bytes.subspan(got);
  }
}

std::string PosixReader::read_text(int64_t offset, int64_t bytes) const {
  std::string text(bytes, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::string PosixReader::read_all(int64_t limit) const {
  if (size_ > limit) {
    throw DamagedCheckpoint("{} is {} long, and the limit for such a file is {}.", path_.string(),
                            format_bytes(size_), format_bytes(limit));
  }
  return read_text(0, size_);
}

OpenFile::OpenFile(fs::path path, int descriptor)
    : path_(std::move(path)), descriptor_(new int(descriptor), [](const int* open) {
        ::close(*open);
        delete open;
      }) {}

std::optional<OpenFile> OpenFile::open(const fs::path& path, int flags) {
  const int descriptor = open_path(path, flags);
  if (descriptor >= 0) return OpenFile(path, descriptor);
  const bool creates = (flags & O_CREAT) != 0;
  if (errno == (creates ? EEXIST : ENOENT)) return std::nullopt;
  fail_to(creates ? "create" : "open", path);
}

OpenFile OpenFile::create(const fs::path& path) { return *open(path, O_RDONLY | O_CREAT | O_NONBLOCK); }

// A network file system may answer stat(2) from its cache, but asks its server when a file is opened.
bool OpenFile::is_still_named() const {
  const auto means_gone = [] { return errno == ENOENT || errno == ENOTDIR || errno == ESTALE; };
  const int descriptor = open_path(path_, O_RDONLY | O_NONBLOCK);
  if (descriptor < 0) return !means_gone();
  const OpenFile named(path_, descriptor);
  struct stat ours{};
  struct stat theirs{};
  if (::fstat(*descriptor_, &ours) != 0 || ::fstat(descriptor, &theirs) != 0) return !means_gone();
  return ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

std::vector<std::string> list_folder(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error && error.value() != ENOENT)
    throw InputError("{}", describe_failure("list", folder, error.value()));
  std::ranges::sort(names);
  return names;
}

fs::path unused_path(const fs::path& folder, std::string_view prefix, const std::string& name) {
  fs::path path = folder / fmt::format("{}{}", prefix, name);
  for (int copy = 2; is_taken(path); ++copy) path = folder / fmt::format("{}{}-{}", prefix, name, copy);
  return path;
}

bool is_taken(const fs::path& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) == 0) return true;
  if (errno == ENOENT || errno == ENOTDIR) return false;
  throw InputError("{}", describe_failure("look for", path, errno));
}

PosixWriter::PosixWriter(fs::path path)
    : path_(std::move(path)), descriptor_(open_path(path_, O_WRONLY | O_CREAT | O_TRUNC)) {
  if (descriptor_ < 0) fail_to("create", path_);
}

PosixWriter::~PosixWriter() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void PosixWriter::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), block_->bytes.size() - filled_);
    std::copy_n(bytes.begin(), count, block_->bytes.begin() + filled_);
    bytes = bytes.subspan(count);
    filled_ += count;
    if (filled_ == block_->bytes.size()) flush();
  }
}

// Only whole blocks are aligned as O_DIRECT demands, and a file system may refuse it even for those.
void PosixWriter::flush() {
  bool direct = filled_ == block_->bytes.size();
  for (auto bytes = std::span(block_->bytes).first(std::exchange(filled_, 0)); !bytes.empty();) {
    ::fcntl(descriptor_, F_SETFL, direct ? O_DIRECT : 0);
    const ssize_t written = uninterrupted([&] { return ::write(descriptor_, bytes.data(), bytes.size()); });
    if (std::exchange(direct, false) && written < 0 && errno == EINVAL) continue;
    if (written <= 0) fail_to("write", path_, written < 0 ? errno : ENOSPC);
    bytes = bytes.subspan(written);
  }
}

void PosixWriter::close() {
  flush();
  // NFS may report a full disk only here.
  if (::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) fail_to("write", path_);
}

void sync_path(const fs::path& path) {
  const int descriptor = open_path(path, O_RDONLY);
  if (descriptor < 0) fail_to("sync", path);
  const int error = uninterrupted([&] { return ::fsync(descriptor); }) == 0 ? 0 : errno;
  ::close(descriptor);
  // Some network and FUSE file systems have no way to sync a folder.
  if (error != 0 && error != EINVAL && error != ENOTSUP) fail_to("sync", path, error);
}

void replace_file(const fs::path& path, std::string_view text) {
  const fs::path draft = folder_of(path) / ("." + path.filename().string() + ".new");
  try {
    PosixWriter file(draft);
    file.write(text);
    file.close();
    sync_path(draft);
    rename_path(draft, path);
  } catch (const Error&) {
    try_remove_tree(draft);
    throw;
  }
  sync_path(folder_of(path));
}

void make_folders(const fs::path& folder) {
  std::error_code unknown;
  if (folder.empty() || fs::is_directory(folder, unknown)) return;
  make_folders(folder.parent_path());
  if (::mkdir(folder.c_str(), 0777) != 0) {
    const int error = errno;
    if (!fs::is_directory(folder, unknown))
      fail_to("make the folder", folder, error == EEXIST ? ENOTDIR : error);
  } else if (::access(folder_of(folder).c_str(), R_OK) == 0) {  // A shared parent may be write-only.
    sync_path(folder_of(folder));
  }
}

void rename_path(const fs::path& from, const fs::path& to) {
  if (::rename(from.c_str(), to.c_str()) == 0) return;
  const int error = errno;
  fail_to(fmt::format("rename {} to", from.string()), to, error);
}

void remove_tree(const fs::path& path) {
  std::error_code unknown;
  const bool is_folder = fs::is_directory(fs::symlink_status(path, unknown));
  if (is_folder) {
    for (const std::string& name : list_folder(path)) remove_tree(path / name);
  }
  const int result = is_folder ? ::rmdir(path.c_str()) : ::unlink(path.c_str());
  if (result != 0 && errno != ENOENT) fail_to("remove", path);
}

void try_remove_tree(const fs::path& path) noexcept {
  try {
    remove_tree(path);
  } catch (const std::exception&) {
    return;
  }
}

}  // namespace baton
