#pragma once

// An open file descriptor, and the messages for a failed system call on a file.

#include <sys/stat.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace baton {

// "cannot <action> <path>: <cause>. <advice>", for an `errno`. Without `advice`, the cause suggests its own.
std::string describe_failure(std::string_view action, const std::filesystem::path& path, int error,
                             std::string_view advice = {});

// Throws an InputError that gives the cause in `errno`.
[[noreturn]] void refuse_read(const std::filesystem::path& path);

// Repeats a system call that a signal has interrupted. Stop signals arrive at any moment, and network file
// systems let them interrupt any call.
template <typename Call>
auto uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

// Copies share the descriptor, and the last one closes it. A failed read throws InputError, and a failed
// write throws Error. `flags` are always those of open(2).
class OpenFile {
 public:
  // Opens the file for reading.
  explicit OpenFile(const std::filesystem::path& path);

  // Returns nothing on any failure, and leaves the cause in `errno`. `write_advice` ends the message of a
  // later failure to write, and must outlive the file.
  static std::optional<OpenFile> try_open(const std::filesystem::path& path, int flags,
                                          std::string_view write_advice = {});

  // Returns nothing if the file is absent, or present with O_EXCL. Any other failure throws Error.
  static std::optional<OpenFile> open(const std::filesystem::path& path, int flags);

  // Opens the file for reading, and creates it first if it is absent.
  static OpenFile create(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return *descriptor_; }
  struct stat status() const;

  // Whether its path still leads to this file. If that cannot be found out just now, the answer is yes.
  bool is_still_named() const;

  // Fills `buffer` unless the file ends first, and returns the part that it filled.
  std::string_view read(std::span<char> buffer);
  int64_t seek(int64_t offset, int whence);
  void write(std::string_view bytes);

  // Makes a file's bytes, or a folder's entries, survive a power cut.
  void sync();

  // Unlike the destructor, this reports a failure. NFS may report a full disk only here.
  void close();

 private:
  OpenFile(std::filesystem::path path, int descriptor, std::string_view write_advice = {});

  [[noreturn]] void fail_to(std::string_view action, int error = errno) const;

  std::filesystem::path path_;
  std::shared_ptr<int> descriptor_;
  std::string_view write_advice_;
};

}  // namespace baton
