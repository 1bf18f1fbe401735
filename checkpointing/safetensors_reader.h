#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "checkpointing/shape.h"

namespace baton {

// Where a tensor lies. It holds no descriptor, since a large checkpoint has thousands of files.
struct StoredTensor {
  std::string name;
  std::string dtype;
  TensorShape shape;
  std::filesystem::path path;
  int64_t position = 0;  // Of its first byte in the file.
  int64_t bytes = 0;

  // Throws InputError unless the dtype is F32, F16, BF16 or F64.
  void require_float() const;

  // Reads `values.size()` elements from `offset` of the flattened tensor. `file` is `path`, opened.
  void read(const PosixReader& file, int64_t offset, std::span<float> values) const;
};

struct SafetensorsContents {
  std::string header;                 // Every byte before the data.
  std::vector<StoredTensor> tensors;  // In the order of their data.
};

// Reads and validates the header. Throws DamagedFile.
SafetensorsContents read_safetensors_header(const PosixReader& file);

}  // namespace baton
