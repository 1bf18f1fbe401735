#pragma once

// Whole files and folders, read with checks and written so that they survive a crash. Errors name the file
// and the cause.

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/open_file.h"

namespace baton {

// Called after every few megabytes of a long read or write, to show that it is not stuck. May be empty.
using Heartbeat = std::function<void()>;

// A file that is missing, or whose content cannot be trusted. The text names the file and the cause.
class DamagedFile : public InputError {
 public:
  using InputError::InputError;
};

// A file that the disk or its server has failed to deliver several times over. It may well be intact.
class ReadFailure : public InputError {
 public:
  using InputError::InputError;
};

// Large data is processed in pieces of this size, so that a piece stays in a core's cache from one pass over
// it to the next.
inline constexpr size_t kPieceBytes = size_t{256} << 10;

// Replaces a leading "~/", as a shell would have if the path had not come from a config.
std::filesystem::path expand_home(const std::string& path);

// Reads with pread: a mapped file that shrinks would end the process with SIGBUS. Throws DamagedFile
// if the file is missing or short, ReadFailure for an I/O error, and a plain InputError for any other cause.
class PosixReader {
 public:
  explicit PosixReader(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return file_.path(); }
  int64_t size() const { return size_; }
  void read(int64_t offset, std::span<std::byte> bytes) const;
  std::string read_text(int64_t offset, int64_t bytes) const;

  // Refuses a file of more than `limit` bytes.
  std::string read_all(int64_t limit) const;

 private:
  OpenFile file_;
  int64_t size_ = 0;
};

// A folder's entries, sorted; none if it does not exist. Throws InputError.
std::vector<std::string> list_folder(const std::filesystem::path& folder);

// Whether anything has this name, a dangling link included. Throws InputError if that cannot be known.
bool is_taken(const std::filesystem::path& path);

// PREFIXNAME in the folder, or else the first of PREFIXNAME-2, PREFIXNAME-3 and so on that nothing has.
std::filesystem::path unused_path(const std::filesystem::path& folder, std::string_view prefix,
                                  const std::string& name);

// Everything below changes the disk, and throws Error.

// Creates or empties a file. The file is complete only after `close`, and durable only after `sync_path`. A
// large file bypasses the page cache where it can. Filling that cache would take several times as much CPU
// time from training, and would push out the training data.
class PosixWriter {
 public:
  explicit PosixWriter(const std::filesystem::path& path);

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void close();

 private:
  struct alignas(4096) Block {
    std::array<std::byte, size_t{8} << 20> bytes;
  };

  void flush();

  std::unique_ptr<Block> block_ = std::make_unique_for_overwrite<Block>();
  size_t filled_ = 0;
  OpenFile file_;
};

// Makes a file's bytes, or a folder's entries, survive a power cut.
void sync_path(const std::filesystem::path& path);

// Writes and syncs a small file. After a crash it holds either its old text or the new.
void replace_file(const std::filesystem::path& path, std::string_view text);

// Makes the folder and its missing parents, durably.
void make_folders(const std::filesystem::path& folder);

void rename_path(const std::filesystem::path& from, const std::filesystem::path& to);

// Removes a file, or a folder with its contents, if it exists. Never follows a link.
void remove_tree(const std::filesystem::path& path);

// The same, but it ignores failures. It is for cleaning up while another failure is being reported.
void try_remove_tree(const std::filesystem::path& path) noexcept;

}  // namespace baton
