#include "checkpointing/run_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <thread>

#include "checkpointing/files.h"
#include "configs/host.h"

namespace baton {

namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kRetryInterval(20);

// A holder removes the file as it leaves, so a lock on a file that has lost its name keeps nobody out.
bool still_named(int descriptor, const std::filesystem::path& path) {
  struct stat opened{};
  struct stat named{};
  return ::fstat(descriptor, &opened) == 0 && ::stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

std::string signature(int descriptor) {
  std::array<char, 300> text{};
  return ::pread(descriptor, text.data(), text.size() - 1, 0) > 0 ? text.data() : "which is just starting";
}

}  // namespace

RunLock::RunLock(const std::filesystem::path& output_dir, std::chrono::milliseconds patience,
                 const Notify& notify)
    : path_(output_dir / ".baton-lock") {
  try {
    make_folders(output_dir);
  } catch (const Error& error) {
    throw InputError("{}", error.what());
  }
  const Clock::time_point deadline = Clock::now() + patience;
  while (true) {
    own_file_ = !is_taken(path_);
    descriptor_ = ::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) throw InputError("{}", describe_failure("create", path_, errno));
    const int error = ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    if (error == 0 && still_named(descriptor_, path_)) return;
    if (error != 0 && error != EWOULDBLOCK && error != EINTR) {
      notify(fmt::format("{} cannot be locked ({}), so nothing keeps a second job out of it.",
                         output_dir.string(), std::generic_category().message(error)));
      return;
    }
    const std::string holder = signature(descriptor_);
    ::close(descriptor_);
    if (Clock::now() >= deadline) {
      throw InputError("{} is in use by another job ({}). Wait for it, stop it, or use another folder.",
                       output_dir.string(), holder);
    }
    std::this_thread::sleep_for(kRetryInterval);
  }
}

// The text only improves a message, so failing to write it is no reason to stop.
void RunLock::announce() {
  const std::string text = fmt::format("process {} on {}", ::getpid(), host_name());
  [[maybe_unused]] const bool written =
      ::ftruncate(descriptor_, 0) == 0 && ::pwrite(descriptor_, text.data(), text.size(), 0) > 0;
  own_file_ = true;
}

RunLock::~RunLock() {
  if (own_file_ && still_named(descriptor_, path_)) try_remove_tree(path_);
  ::close(descriptor_);
}

}  // namespace baton
