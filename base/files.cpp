#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <thread>
#include <utility>

#include "base/units.h"

namespace baton {

namespace fs = std::filesystem;

namespace {

[[noreturn]] void fail_to(std::string_view action, const fs::path& path, int error = errno) {
  throw Error("{}", describe_failure(action, path, error));
}

[[noreturn]] void fail_to_read(const fs::path& path, int error = errno) {
  if (error == ENOENT || error == ENOTDIR) throw DamagedFile("{} is missing.", path.string());
  if (error == EIO) throw ReadFailure("{}", describe_failure("read", path, error));
  throw InputError("{}", describe_failure("read", path, error));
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

OpenFile open_to_read(const fs::path& path) {
  std::optional<OpenFile> file;
  // Without O_NONBLOCK, opening a named pipe would wait for ever.
  retried([&] {
    file = OpenFile::try_open(path, O_RDONLY | O_NONBLOCK);
    return file ? 0 : -1;
  });
  if (!file) fail_to_read(path);
  return std::move(*file);
}

OpenFile open_to(std::string_view action, const fs::path& path, int flags) {
  std::optional<OpenFile> file = OpenFile::try_open(path, flags);
  if (!file) fail_to(action, path);
  return std::move(*file);
}

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

}  // namespace

fs::path expand_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && path.starts_with("~/") ? home + path.substr(1) : path;
}

PosixReader::PosixReader(const fs::path& path) : file_(open_to_read(path)) {
  struct stat status{};
  if (retried([&] { return ::fstat(file_.descriptor(), &status); }) != 0) fail_to_read(path);
  if (!S_ISREG(status.st_mode)) throw DamagedFile("{} is not a regular file.", path.string());
  size_ = status.st_size;
}

void PosixReader::read(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t got =
        retried([&] { return ::pread(file_.descriptor(), bytes.data(), bytes.size(), offset); });
    if (got < 0) fail_to_read(file_.path());
    if (got == 0) {
      throw DamagedFile("{} is truncated: it ends before byte {}.", file_.path().string(),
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
    throw DamagedFile("{} is {} long, and the limit for such a file is {}.", file_.path().string(),
                      format_bytes(size_), format_bytes(limit));
  }
  return read_text(0, size_);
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

PosixWriter::PosixWriter(const fs::path& path)
    : file_(open_to("create", path, O_WRONLY | O_CREAT | O_TRUNC)) {}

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
    ::fcntl(file_.descriptor(), F_SETFL, direct ? O_DIRECT : 0);
    const ssize_t written =
        uninterrupted([&] { return ::write(file_.descriptor(), bytes.data(), bytes.size()); });
    if (std::exchange(direct, false) && written < 0 && errno == EINVAL) continue;
    if (written <= 0) fail_to("write", file_.path(), written < 0 ? errno : ENOSPC);
    bytes = bytes.subspan(written);
  }
}

void PosixWriter::close() {
  flush();
  file_.close();
}

void sync_path(const fs::path& path) { open_to("sync", path, O_RDONLY).sync(); }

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
