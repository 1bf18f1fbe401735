#pragma once

// Every access that this folder makes to a disk, over plain POSIX calls. Errors name the file and the cause.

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

namespace baton {

// Called after every few megabytes of a long read or write, to show that it is not stuck. May be empty.
using Heartbeat = std::function<void()>;

// A checkpoint that cannot be trusted. The text names the file and the cause.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

// A file that the disk or its server has failed to deliver several times over. It may well be intact.
class ReadFailure : public InputError {
 public:
  using InputError::InputError;
};

// Small enough to stay in a core's cache from one pass over it to the next.
inline constexpr size_t kPieceBytes = size_t{256} << 10;

// "cannot <action> <path>: <cause>. <what to do>", for an `errno`.
std::string describe_failure(std::string_view action, const std::filesystem::path& path, int error);

// Reads with pread: a mapped file that shrinks would end the process with SIGBUS. Throws DamagedCheckpoint
// if the file is missing or short, ReadFailure for an I/O error, and a plain InputError for any other cause.
class PosixReader {
 public:
  explicit PosixReader(std::filesystem::path path);
  ~PosixReader();
  PosixReader(const PosixReader&) = delete;
  PosixReader& operator=(const PosixReader&) = delete;

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }
  void read(int64_t offset, std::span<std::byte> bytes) const;
  std::string read_text(int64_t offset, int64_t bytes) const;

  // Refuses a file of more than `limit` bytes.
  std::string read_all(int64_t limit) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  int64_t size_ = 0;
};

// A file that stays open, and so can be told from any other that takes its name.
class OpenFile {
 public:
  // `flags` are those of open(2). None if the file is absent, or with O_EXCL present. Throws Error otherwise.
  static std::optional<OpenFile> open(const std::filesystem::path& path, int flags);

  // Makes the file if need be.
  static OpenFile create(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return *descriptor_; }

  // Whether its path still leads to it. A passing failure to find out counts as yes.
  bool is_still_named() const;

 private:
  OpenFile(std::filesystem::path path, int descriptor);

  std::filesystem::path path_;
  std::shared_ptr<const int> descriptor_;  // The last copy closes it.
};

// A folder's entries, sorted; none if it does not exist. Throws InputError.
std::vector<std::string> list_folder(const std::filesystem::path& folder);

// Whether anything has this name, a dangling link included. Throws InputError if that cannot be known.
bool is_taken(const std::filesystem::path& path);

// PREFIXNAME in the folder, or else the first of PREFIXNAME-2, PREFIXNAME-3 and so on that nothing has.
std::filesystem::path unused_path(const std::filesystem::path& folder, std::string_view prefix,
                                  const std::string& name);

// Everything below changes the disk, and throws Error.

// Creates or empties a file. It is complete only after `close`, and durable only after `sync_path`.
// A large file bypasses the page cache where it can: filling that takes several times the CPU time, which
// training would lose, and pushes out the training data.
class PosixWriter {
 public:
  explicit PosixWriter(std::filesystem::path path);
  ~PosixWriter();
  PosixWriter(const PosixWriter&) = delete;
  PosixWriter& operator=(const PosixWriter&) = delete;

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void close();

 private:
  struct alignas(4096) Block {
    std::array<std::byte, size_t{8} << 20> bytes;
  };

  void flush();

  std::filesystem::path path_;
  std::unique_ptr<Block> block_ = std::make_unique_for_overwrite<Block>();
  size_t filled_ = 0;
  int descriptor_;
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

// The same, while another failure is being reported.
void try_remove_tree(const std::filesystem::path& path) noexcept;

}  // namespace baton
