#include "data/io/mapped_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "base/error.h"

namespace baton {
namespace {

bool is_same_time(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

}  // namespace

// Marks a file as being read by this thread. On a bus error inside it, the signal handler maps zeros over the
// file, so that the reader runs to its end and the error can be thrown from there.
class MappedFile::Reading {
 public:
  explicit Reading(const MappedFile& file) : file_(file), outer_(std::exchange(innermost, this)) {
    [[maybe_unused]] static const int installed = [] {
      struct sigaction action{};
      action.sa_sigaction = on_bus_error;
      action.sa_flags = SA_SIGINFO;
      return sigaction(SIGBUS, &action, &previous_action);
    }();
  }
  Reading(const Reading&) = delete;
  Reading& operator=(const Reading&) = delete;
  ~Reading() { innermost = outer_; }

 private:
  static void on_bus_error(int signal, siginfo_t* info, void*) {
    const auto* address = static_cast<const char*>(info->si_addr);
    for (const Reading* reading = innermost; reading != nullptr; reading = reading->outer_) {
      const std::string_view bytes = reading->file_.bytes_;
      if (address < bytes.begin() || address >= bytes.end()) continue;
      reading->file_.lost_pages_ = true;
      if (mmap(const_cast<char*>(bytes.data()), bytes.size(), PROT_READ,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) {
        return;
      }
    }
    sigaction(signal, &previous_action, nullptr);
    raise(signal);
  }

  static inline thread_local const Reading* innermost = nullptr;
  static inline struct sigaction previous_action{};

  const MappedFile& file_;
  const Reading* outer_;
};

MappedFile::MappedFile(const OpenFile& file) : path_(file.path()), verified_(file.status()) {
  const auto size = static_cast<size_t>(verified_.st_size);
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (address == MAP_FAILED) refuse_read(path_);
  madvise(address, size, MADV_RANDOM);  // A sample is far smaller than what the kernel would read ahead.
  bytes_ = {static_cast<const char*>(address), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::read(const std::function<void()>& reader) const {
  try {
    const Reading reading(*this);
    reader();
  } catch (const InputError&) {
    if (!lost_pages_) throw;  // Otherwise the reader has only objected to the zeros.
  }
  if (lost_pages_) refuse_change();
}

void MappedFile::require_unchanged(const Verify& verify) const {
  struct stat now{};
  if (stat(path_.c_str(), &now) != 0) return;
  const std::scoped_lock lock(mutex_);
  if (now.st_ino != verified_.st_ino || now.st_dev != verified_.st_dev) return;
  if (now.st_size != verified_.st_size) refuse_change();
  const bool was_written = !is_same_time(now.st_mtim, verified_.st_mtim);
  if (!was_written && is_same_time(now.st_ctim, verified_.st_ctim)) return;
  bool is_same = false;
  read([&] { is_same = verify(was_written); });
  if (!is_same) refuse_change();
  verified_ = now;
}

void MappedFile::prefetch(int64_t offset, int64_t size) const {
  const int64_t into_page = offset % getpagesize();
  madvise(const_cast<char*>(bytes_.data()) + offset - into_page, size + into_page, MADV_WILLNEED);
}

void MappedFile::refuse_change() const {
  throw Error(
      "{} was overwritten or truncated while in use, or its disk has failed. Restore it, unless it is in the "
      "cache, and run the same command again.",
      path_.string());
}

}  // namespace baton
