#include "data/io/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/error.h"

namespace baton {

namespace fs = std::filesystem;

void refuse_read(const fs::path& path) {
  const std::string cause = std::generic_category().message(errno);
  throw InputError("cannot read {}: {}.", path.string(), cause);
}

void refuse_write(const fs::path& path) {
  const std::string cause = std::generic_category().message(errno);
  throw Error("cannot write {}: {}. Make room, or set data.cache_dir to another folder.", path.string(),
              cause);
}

fs::path expand_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && path.starts_with("~/") ? home + path.substr(1) : path;
}

File::File(const fs::path& path) : path_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) refuse_read(path_);
}

std::optional<File> File::try_open(const fs::path& path, int flags) {
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor < 0) return std::nullopt;
  return File(path, descriptor);
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

struct stat File::status() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) refuse_read(path_);
  return status;
}

std::string_view File::read(std::span<char> buffer) {
  size_t filled = 0;
  while (filled < buffer.size()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(descriptor_, &buffer[filled], buffer.size() - filled));
    if (count < 0) refuse_read(path_);
    if (count == 0) break;
    filled += count;
  }
  return {buffer.data(), filled};
}

int64_t File::seek(int64_t offset, int whence) {
  const int64_t position = lseek(descriptor_, offset, whence);
  if (position < 0) refuse_read(path_);
  return position;
}

void File::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    if (count < 0) refuse_write(path_);
    bytes.remove_prefix(count);
  }
}

void File::sync() {
  // EINVAL: this file system has nothing to sync.
  if (fsync(descriptor_) != 0 && errno != EINVAL) refuse_write(path_);
}

}  // namespace baton
