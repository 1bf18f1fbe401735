#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"

namespace baton {

struct TensorRecord {
  std::string name;
  std::vector<int64_t> shape;
  std::string checksum;  // Of its fp32 values.
};

// What a manifest knows of one file.
struct FileRecord {
  std::string name;
  int64_t bytes = 0;
  std::string checksum;
  std::vector<TensorRecord> tensors;
};

struct TensorToWrite {
  std::string name;
  std::vector<int64_t> shape;

  // The next run of values from `offset`: one or more, valid until the next call. It is called for the
  // tensors in the order given, with ascending offsets. The runs' lengths do not change the file.
  std::function<std::span<const float>(int64_t offset)> piece;
};

// A file that has been written but not synced. The memory that it came from may now change, but a power cut
// could still lose the file. It holds no descriptor.
struct WrittenFile {
  std::filesystem::path path;
  FileRecord record;

  void sync() const;
};

// Both throw Error, naming the file and the cause.
WrittenFile write_safetensors(const std::filesystem::path& path, std::span<const TensorToWrite> tensors,
                              const Heartbeat& heartbeat);
WrittenFile write_text(const std::filesystem::path& path, std::string_view text);

// The checksum of a safetensors file. It is made from the header and the tensors' checksums, so it covers
// every byte without a second pass over the tensors.
std::string file_checksum(std::string_view header, std::span<const TensorRecord> tensors);

}  // namespace baton
