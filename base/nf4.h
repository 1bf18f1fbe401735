#pragma once

// NF4 (Dettmers et al., 2023, "QLoRA"), with the values that bitsandbytes gives. A matrix is flattened and
// cut into blocks of 64. Each block keeps its largest magnitude as its scale, and each element keeps the
// nearest of 16 levels, which are quantiles of a normal distribution.
//
// A group of elements is stored as one record: its codes, two in a byte, and then its block's scale in fp32.
// Byte j has element j in its low half, and element j + group / 2 in its high half. A group is usually a
// whole block. It is a smaller power of two where tensor parallelism cuts through blocks, so that the values
// do not depend on the layout.

#include <array>
#include <bit>
#include <cstdint>
#include <span>

namespace baton::nf4 {

inline constexpr int64_t kBlock = 64;

constexpr std::array<float, 16> levels() {
  return {-1.0f,
          -0.6961928009986877f,
          -0.5250730514526367f,
          -0.39491748809814453f,
          -0.28444138169288635f,
          -0.18477343022823334f,
          -0.09105003625154495f,
          0.0f,
          0.07958029955625534f,
          0.16093020141124725f,
          0.24611230194568634f,
          0.33791524171829224f,
          0.44070982933044434f,
          0.5626170039176941f,
          0.7229568362236023f,
          1.0f};
}

constexpr int64_t code_bytes(int64_t group) { return (group + 1) / 2; }
constexpr int64_t record_bytes(int64_t group) { return code_bytes(group) + 4; }

constexpr float scale_of(const uint8_t* record, int64_t group) {
  const uint8_t* bytes = record + code_bytes(group);
  return std::bit_cast<float>(uint32_t{bytes[0]} | uint32_t{bytes[1]} << 8 | uint32_t{bytes[2]} << 16 |
                              uint32_t{bytes[3]} << 24);
}

constexpr int code_of(const uint8_t* record, int64_t group, int64_t element) {
  const int64_t half = code_bytes(group);
  return element < half ? record[element] & 15 : record[element - half] >> 4;
}

// In both, `blocks` starts where a block starts, and ends where one ends or where the matrix does.

// Writes the records of the `count` elements from `first` on. Both numbers are multiples of `group`.
void quantize(std::span<const float> blocks, int64_t first, int64_t count, int64_t group, uint8_t* records);

// Replaces each value by what its record would expand to.
void round_to_levels(std::span<float> blocks);

}  // namespace baton::nf4
