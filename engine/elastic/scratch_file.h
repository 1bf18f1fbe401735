#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

namespace baton {

// A file without a name. It lasts for as long as some process has it open, so not even a killed job leaves
// one behind, and no later job can come upon it. Making or opening one throws Error.
class ScratchFile {
 public:
  // How another process on the node finds it. Trivially copyable, so that it travels as bytes.
  struct Address {
    int64_t process = 0;
    int64_t descriptor = -1;  // Negative for no file.
    uint64_t device = 0;
    uint64_t inode = 0;
  };

  ScratchFile() = default;  // No file: every read and write fails.
  explicit ScratchFile(const Address& address);

  // Takes nothing from /dev/shm, which containers keep small and which MPI and NCCL need.
  static ScratchFile in_memory();
  static ScratchFile in_folder(const std::filesystem::path& folder);

  ScratchFile(ScratchFile&& other) noexcept;
  ScratchFile& operator=(ScratchFile&& other) noexcept;
  ~ScratchFile();

  Address address() const;
  int descriptor() const { return descriptor_; }

  // These go through system calls, where a mapping would answer a lack of room with SIGBUS. If they give
  // false, the cause is in `errno`.
  bool read(int64_t offset, std::span<std::byte> bytes) const;
  bool write(int64_t offset, std::span<const std::byte> bytes) const;

 private:
  int descriptor_ = -1;
};

}  // namespace baton
