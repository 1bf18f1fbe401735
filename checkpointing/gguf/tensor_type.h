#pragma once

// The types in which a GGUF file stores a tensor's elements.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace baton::gguf {

// The values are ggml's. Q8 is its Q8_0: blocks of 32 elements, each an fp16 scale and 32 signed bytes.
enum class TensorType : uint32_t { F32 = 0, F16 = 1, Q8 = 8, BF16 = 30 };

inline constexpr int64_t kQ8BlockElements = 32;

// As --dtype spells it.
std::string_view name_of(TensorType type);

// The value of `general.file_type` for a file whose matrices have this type.
uint32_t file_type(TensorType type);

// For Q8, both take whole blocks only.
int64_t stored_bytes(TensorType type, int64_t elements);

// Returns whether all that it stored is finite.
bool encode_elements(TensorType type, std::span<const float> values, std::span<std::byte> bytes);

}  // namespace baton::gguf
