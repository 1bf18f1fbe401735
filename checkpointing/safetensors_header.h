#pragma once

// A safetensors file is the header's length in 8 bytes, the header in JSON, and the tensors end to end.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpointing/shape.h"

namespace baton {

inline constexpr int64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

struct TensorEntry {
  std::string name;
  std::string dtype;
  TensorShape shape;
  int64_t begin = 0;  // In bytes, from the start of the data.
  int64_t end = 0;
};

// The entries in the order of their data, which they must cover exactly. Any dtype of the format passes.
// Throws DamagedFile, starting with `file`.
std::vector<TensorEntry> parse_safetensors_header(std::string_view json, int64_t data_bytes,
                                                  const std::string& file);

// Adds an entry whose data follows that of the others.
void append_entry(std::vector<TensorEntry>& entries, const std::string& name, std::string_view dtype,
                  const TensorShape& shape);

// All of a file that comes before the data, padded so that the data starts on a cache line.
std::string encode_safetensors_header(std::span<const TensorEntry> entries);

}  // namespace baton
