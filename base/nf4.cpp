#include "base/nf4.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace baton::nf4 {
namespace {

struct Block {
  float scale = 0;
  std::array<int32_t, kBlock> codes{};
};

// The block that holds element `at`. Its loops have a fixed length, so that the compiler vectorises them.
Block quantize_block(std::span<const float> blocks, int64_t at) {
  const std::span<const float> rest = blocks.subspan(at / kBlock * kBlock);
  std::array<float, kBlock> values{};
  std::copy_n(rest.begin(), std::min(kBlock, std::ssize(rest)), values.begin());

  // As integers, magnitudes keep their order, and a NaN is the largest. So it spoils its block and shows.
  int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, std::bit_cast<int32_t>(value) & INT32_MAX);
  Block block{.scale = std::bit_cast<float>(largest)};
  const float inverse = 1 / std::max(block.scale, 1e-38f);
  for (float& value : values) value *= inverse;
  constexpr std::array kLevels = levels();
  for (size_t level = 1; level < kLevels.size(); ++level) {
    const float boundary = (kLevels[level - 1] + kLevels[level]) / 2;
    for (int64_t i = 0; i < kBlock; ++i) block.codes[i] += values[i] > boundary ? 1 : 0;
  }
  return block;
}

}  // namespace

void quantize(std::span<const float> blocks, int64_t first, int64_t count, int64_t group, uint8_t* records) {
  const int64_t half = code_bytes(group);
  Block block;
  for (int64_t at = first; at < first + count; at += group, records += record_bytes(group)) {
    if (at == first || at % kBlock == 0) block = quantize_block(blocks, at);
    const int32_t* codes = block.codes.data() + at % kBlock;
    for (int64_t j = 0; j < half; ++j)
      records[j] = static_cast<uint8_t>(codes[j] | codes[j + group / 2] << 4);
    std::memcpy(records + half, &block.scale, sizeof block.scale);
  }
}

void round_to_levels(std::span<float> blocks) {
  constexpr std::array kLevels = levels();
  for (int64_t at = 0; at < std::ssize(blocks); at += kBlock) {
    const Block block = quantize_block(blocks, at);
    for (int64_t i = 0; i < std::min(kBlock, std::ssize(blocks) - at); ++i)
      blocks[at + i] = kLevels[block.codes[i]] * block.scale;
  }
}

}  // namespace baton::nf4
