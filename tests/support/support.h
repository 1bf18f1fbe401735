#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace baton::testing {

// A fresh folder, removed with its contents when the test ends.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

  // Writes a file below the folder, making its parents.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

// The bytes of UTF-16 text, in the chosen byte order. A byte-order mark is not added.
std::string utf16(std::u16string_view text, bool big_endian);

std::string read_file(const std::filesystem::path& path);

// A file or folder under $BATON_SAMPLES, which holds other people's real configs, tokenizers and text.
std::optional<std::filesystem::path> sample(const std::filesystem::path& name);
inline constexpr const char* kNoSamples = "BATON_SAMPLES does not name a folder of sample files";

// Succeeds if `action` throws an InputError whose text holds every one of `parts`.
::testing::AssertionResult refuses(const std::function<void()>& action,
                                   std::initializer_list<std::string_view> parts);

}  // namespace baton::testing
