#pragma once

// The header of a GGUF file, version 3: typed metadata, and then each tensor's name, shape, type and offset.
// The tensors' data follows it. The header and each tensor are padded to a multiple of 32 bytes.

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "checkpointing/gguf/tensor_type.h"
#include "checkpointing/shape.h"

namespace baton::gguf {

// llama.cpp insists on each key's type. It reads counts and ids as uint32, and other numbers as float32.
using Value = std::variant<bool, uint32_t, float, std::string, std::vector<bool>, std::vector<int32_t>,
                           std::vector<float>, std::vector<std::string>>;
using Metadata = std::vector<std::pair<std::string, Value>>;

struct TensorInfo {
  std::string name;
  TensorShape shape;  // Outermost dimension first, as everywhere in Baton. The file has the reverse order.
  TensorType type = TensorType::F32;

  int64_t bytes() const { return stored_bytes(type, count_elements(shape)); }
};

constexpr int64_t padded(int64_t bytes) { return (bytes + 31) / 32 * 32; }

std::string encode_header(const Metadata& metadata, const std::vector<TensorInfo>& tensors);

// The metadata with which a file starts, as far as its values are strings and lie in the first 4 KiB. Empty
// for a file of another format.
std::map<std::string, std::string> read_leading_strings(const std::filesystem::path& file);

}  // namespace baton::gguf
