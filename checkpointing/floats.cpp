#include "checkpointing/floats.h"

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace baton {

static_assert(std::endian::native == std::endian::little, "stored tensors are little-endian");

namespace {

constexpr std::array<std::string_view, 4> kNames{"F32", "F16", "BF16", "F64"};

template <typename Stored>
void decode(std::span<const std::byte> bytes, std::span<float> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    Stored stored;
    std::memcpy(&stored, &bytes[i * sizeof stored], sizeof stored);
    values[i] = static_cast<float>(stored);
  }
}

template <typename Stored>
int64_t encode(std::span<const float> values, std::span<std::byte> bytes) {
  int64_t not_finite = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const auto stored = static_cast<Stored>(values[i]);
    std::memcpy(&bytes[i * sizeof stored], &stored, sizeof stored);
    not_finite += !std::isfinite(static_cast<float>(stored));
  }
  return not_finite;
}

}  // namespace

std::string_view name_of(FloatFormat format) { return kNames.at(static_cast<size_t>(format)); }

std::optional<FloatFormat> float_format(std::string_view dtype) {
  const auto found = std::ranges::find(kNames, dtype);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<FloatFormat>(found - kNames.begin());
}

void decode_floats(FloatFormat format, std::span<const std::byte> bytes, std::span<float> values) {
  switch (format) {
    case FloatFormat::F32:
      return decode<float>(bytes, values);
    case FloatFormat::F16:
      return decode<c10::Half>(bytes, values);
    case FloatFormat::BF16:
      return decode<c10::BFloat16>(bytes, values);
    case FloatFormat::F64:
      return decode<double>(bytes, values);
  }
}

int64_t encode_floats(FloatFormat format, std::span<const float> values, std::span<std::byte> bytes) {
  switch (format) {
    case FloatFormat::F16:
      return encode<c10::Half>(values, bytes);
    case FloatFormat::BF16:
      return encode<c10::BFloat16>(values, bytes);
    case FloatFormat::F64:
      return encode<double>(values, bytes);
    default:
      return encode<float>(values, bytes);
  }
}

}  // namespace baton
