#include "checkpointing/floats.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace baton {

static_assert(std::endian::native == std::endian::little, "stored tensors are little-endian");

namespace {

constexpr std::array<std::string_view, 4> kNames{"F32", "F16", "BF16", "F64"};

constexpr uint32_t kInfinity = 0x7f800000;
constexpr uint32_t kHalfInfinity = 0x7c00;
constexpr uint32_t kHalfRebias = (127 - 15) << 23;  // The two exponent biases apart, in fp32's position.

// Drops the low `count` bits, rounding to nearest even. A carry runs on into the exponent, as it should.
uint32_t round_off(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

float from_bfloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t to_bfloat(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? (bits >> 16) | 0x40 : round_off(bits, 16);
}

float from_half(uint16_t bits) {
  const uint32_t size = bits & 0x7fff;
  const uint32_t wide = size >= kHalfInfinity ? (size << 13) | kInfinity
                        : size >= 0x400       ? (size << 13) + kHalfRebias
                                              : std::bit_cast<uint32_t>(static_cast<float>(size) * 0x1p-24F);
  return std::bit_cast<float>(wide | (uint32_t{bits} >> 15 << 31));
}

uint16_t to_half(float value) {
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::abs(value);
  if (std::isnan(value)) return sign | kHalfInfinity | 0x200;
  // Floats just above 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
  if (size < 0x1p-14F) return sign | (std::bit_cast<uint32_t>(size + 0.5F) - std::bit_cast<uint32_t>(0.5F));
  return sign | std::min(round_off(std::bit_cast<uint32_t>(size) - kHalfRebias, 13), kHalfInfinity);
}

template <typename To, typename From>
To cast(From value) {
  return static_cast<To>(value);
}

template <typename Stored, float (*kDecode)(Stored)>
void decode(std::span<const std::byte> bytes, std::span<float> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    Stored stored;
    std::memcpy(&stored, &bytes[i * sizeof stored], sizeof stored);
    values[i] = kDecode(stored);
  }
}

template <typename Stored, Stored (*kEncode)(float), float (*kDecode)(Stored)>
int64_t encode(std::span<const float> values, std::span<std::byte> bytes) {
  int64_t not_finite = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const Stored stored = kEncode(values[i]);
    std::memcpy(&bytes[i * sizeof stored], &stored, sizeof stored);
    not_finite += !std::isfinite(kDecode(stored));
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
      return decode<float, cast>(bytes, values);
    case FloatFormat::F16:
      return decode<uint16_t, from_half>(bytes, values);
    case FloatFormat::BF16:
      return decode<uint16_t, from_bfloat>(bytes, values);
    case FloatFormat::F64:
      return decode<double, cast>(bytes, values);
  }
}

int64_t encode_floats(FloatFormat format, std::span<const float> values, std::span<std::byte> bytes) {
  switch (format) {
    case FloatFormat::F16:
      return encode<uint16_t, to_half, from_half>(values, bytes);
    case FloatFormat::BF16:
      return encode<uint16_t, to_bfloat, from_bfloat>(values, bytes);
    case FloatFormat::F64:
      return encode<double, cast, cast>(values, bytes);
    default:
      return encode<float, cast, cast>(values, bytes);
  }
}

}  // namespace baton
