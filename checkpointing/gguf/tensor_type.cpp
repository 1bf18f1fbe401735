#include "checkpointing/gguf/tensor_type.h"

#include <algorithm>
#include <cmath>

#include "checkpointing/floats.h"

namespace baton::gguf {
namespace {

constexpr int64_t kScaleBytes = 2;
constexpr int64_t kQ8BlockBytes = kScaleBytes + kQ8BlockElements;

struct TypeFacts {
  TensorType type;
  std::string_view name;
  uint32_t file_type;
  FloatFormat format;  // For Q8, that of the scale.
};

constexpr TypeFacts kTypes[] = {{TensorType::F32, "fp32", 0, FloatFormat::F32},
                                {TensorType::F16, "fp16", 1, FloatFormat::F16},
                                {TensorType::BF16, "bf16", 32, FloatFormat::BF16},
                                {TensorType::Q8, "q8_0", 7, FloatFormat::F16}};

const TypeFacts& facts_of(TensorType type) { return *std::ranges::find(kTypes, type, &TypeFacts::type); }

// The element of the largest magnitude becomes 127 or -127.
bool quantize_block(std::span<const float> values, std::span<std::byte> block) {
  float largest = 0;
  for (const float value : values) {
    if (!std::isfinite(value)) return false;
    largest = std::max(largest, std::abs(value));
  }
  const float scale = largest / 127;
  const float inverse = std::isnormal(scale) ? 1 / scale : 0;
  for (size_t i = 0; i < values.size(); ++i)
    block[kScaleBytes + i] = static_cast<std::byte>(std::lround(values[i] * inverse));
  return encode_floats(FloatFormat::F16, {&scale, 1}, block.first(kScaleBytes)) == 0;
}

}  // namespace

std::string_view name_of(TensorType type) { return facts_of(type).name; }

uint32_t file_type(TensorType type) { return facts_of(type).file_type; }

int64_t stored_bytes(TensorType type, int64_t elements) {
  if (type == TensorType::Q8) return elements / kQ8BlockElements * kQ8BlockBytes;
  return elements * bytes_of(facts_of(type).format);
}

bool encode_elements(TensorType type, std::span<const float> values, std::span<std::byte> bytes) {
  if (type != TensorType::Q8) return encode_floats(facts_of(type).format, values, bytes) == 0;
  for (int64_t block = 0; block < std::ssize(values) / kQ8BlockElements; ++block) {
    if (!quantize_block(values.subspan(block * kQ8BlockElements, kQ8BlockElements),
                        bytes.subspan(block * kQ8BlockBytes, kQ8BlockBytes)))
      return false;
  }
  return true;
}

}  // namespace baton::gguf
