#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace baton {

// Both give the cause that is in `errno`.
[[noreturn]] void refuse_read(const std::filesystem::path& path);   // InputError
[[noreturn]] void refuse_write(const std::filesystem::path& path);  // Error

// Replaces a leading "~/", as a shell would have if the path had not come from a config.
std::filesystem::path expand_home(const std::string& path);

// An open file, whose failures throw as above.
class File {
 public:
  explicit File(const std::filesystem::path& path);  // For reading.

  // With the flags of open(2). Leaves the cause in `errno` if it gives nothing.
  static std::optional<File> try_open(const std::filesystem::path& path, int flags);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  struct stat status() const;

  // Fills `buffer` unless the file ends first, and returns the part that it filled.
  std::string_view read(std::span<char> buffer);
  int64_t seek(int64_t offset, int whence);
  void write(std::string_view bytes);
  void sync();

 private:
  File(std::filesystem::path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

  std::filesystem::path path_;
  int descriptor_;
};

}  // namespace baton
