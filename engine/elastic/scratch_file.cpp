#include "engine/elastic/scratch_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace baton {
namespace {

int opened_or_throw(int descriptor, const std::string& action) {
  if (descriptor < 0) throw Error("cannot {} ({})", action, std::generic_category().message(errno));
  return descriptor;
}

// Repeats pread or pwrite until all the bytes have moved.
template <typename Byte, typename Call>
bool move_all(Call call, int descriptor, int64_t offset, std::span<Byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t moved = call(descriptor, bytes.data(), bytes.size(), offset);
    if (moved < 0 && errno == EINTR) continue;
    if (moved == 0) errno = EIO;
    if (moved <= 0) return false;
    bytes = bytes.subspan(moved);
    offset += moved;
  }
  return true;
}

}  // namespace

ScratchFile::ScratchFile(const Address& address) : ScratchFile() {
  if (address.descriptor < 0) return;
  const std::string path = fmt::format("/proc/{}/fd/{}", address.process, address.descriptor);
  // Where each rank has a container of its own, that number names some other process.
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || status.st_dev != address.device || status.st_ino != address.inode)
    throw Error("the ranks of a node cannot open each other's files, such as {}", path);
  descriptor_ = opened_or_throw(::open(path.c_str(), O_RDWR | O_CLOEXEC), "open " + path);
}

ScratchFile ScratchFile::in_memory() {
  ScratchFile file;
  file.descriptor_ = opened_or_throw(::memfd_create("baton-cache", MFD_CLOEXEC), "make shared memory");
  return file;
}

ScratchFile ScratchFile::in_folder(const std::filesystem::path& folder) {
  ScratchFile file;
  file.descriptor_ = ::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  if (file.descriptor_ >= 0) return file;
  // Not every file system has O_TMPFILE.
  std::string name = folder / "baton-cache-XXXXXX";
  const std::string action = "make a file in " + folder.string();
  file.descriptor_ = opened_or_throw(::mkostemp(name.data(), O_CLOEXEC), action);
  ::unlink(name.c_str());
  return file;
}

ScratchFile::ScratchFile(ScratchFile&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}

ScratchFile& ScratchFile::operator=(ScratchFile&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

ScratchFile::~ScratchFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

ScratchFile::Address ScratchFile::address() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) return {};
  return {::getpid(), descriptor_, status.st_dev, status.st_ino};
}

bool ScratchFile::read(int64_t offset, std::span<std::byte> bytes) const {
  return move_all(::pread, descriptor_, offset, bytes);
}

bool ScratchFile::write(int64_t offset, std::span<const std::byte> bytes) const {
  return move_all(::pwrite, descriptor_, offset, bytes);
}

}  // namespace baton
