#pragma once

// Conversions between fp32 and the formats in which weights are stored.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace baton {

enum class FloatFormat { F32, F16, BF16, F64 };

constexpr int64_t bytes_of(FloatFormat format) {
  return format == FloatFormat::F64 ? 8 : format == FloatFormat::F32 ? 4 : 2;
}

// To and from the `dtype` of a safetensors header.
std::string_view name_of(FloatFormat format);
std::optional<FloatFormat> float_format(std::string_view dtype);

// `bytes` holds as many elements as `values`, and need not be aligned. Both round to nearest, ties to even.
void decode_floats(FloatFormat format, std::span<const std::byte> bytes, std::span<float> values);

// Returns how many of the stored values are infinite or NaN.
int64_t encode_floats(FloatFormat format, std::span<const float> values, std::span<std::byte> bytes);

}  // namespace baton
