// The initial values of parameters. Each element is a pure function of the seed, the parameter's name and the
// element's index, so a rank can initialize just its own shard and get the same values under any layout.
// Philox gives uniform words, and the Box-Muller transform turns two uniform numbers into two normal ones:
//
//   r = sqrt(-2 ln u1)      z1 = r cos(2 pi u2)      z2 = r sin(2 pi u2)

#include "layers/random.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "layers/kernels/philox.h"

namespace baton {
namespace {

// Values are made in whole aligned batches, so that an element's bits cannot depend on where a slice starts.
constexpr int64_t kBatch = 256;
constexpr int64_t kBatchesWorthThreads = 256;
using Batch = std::array<float, kBatch>;

// A uniform number in (-1, 1), from the word's top 24 bits.
float symmetric(uint32_t word) { return static_cast<float>(static_cast<int32_t>(word) >> 7 | 1) * 0x1p-24F; }

// The series below are good to fp32's precision. Unlike libm's functions, they vectorise, and they give the
// same bits on every machine.

// For x = 2^e m with m within a factor sqrt(2) of 1: ln x = e ln 2 + 2 atanh((m - 1) / (m + 1)).
float logarithm(float x) {
  const auto bits = std::bit_cast<int32_t>(x);
  const int32_t e = (bits - std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2)) >> 23;
  const auto m = std::bit_cast<float>(bits - e * (1 << 23));
  const float z = (m - 1) / (m + 1);
  const float s = z * z;
  const float atanh = z * (1 + s * (1.F / 3 + s * (1.F / 5 + s * (1.F / 7 + s * (1.F / 9)))));
  return static_cast<float>(e) * std::numbers::ln2_v<float> + 2 * atanh;
}

// For |x| <= pi/2, the Taylor series of cos(x) if `Odd` is 0, or of sin(x) / x if it is 1.
template <int Odd>
float taylor(float x) {
  float sum = 1;
  for (int n = 12 + Odd; n > 1; n -= 2) sum = 1 - sum * (x * x * (1.F / static_cast<float>(n * (n - 1))));
  return sum;
}

// Standard normal or symmetric uniform values.
Batch draw(Initializer::Kind kind, uint64_t key, int64_t batch) {
  constexpr int64_t kCounters = kBatch / 4;
  std::array<uint32_t, kBatch> words;
  for (int64_t i = 0; i < kCounters; ++i) {
    const auto four = philox(key, batch * kCounters + i, 0);
    for (int word = 0; word < 4; ++word) words[word * kCounters + i] = four[word];
  }

  Batch values;
  if (kind == Initializer::Kind::Uniform) {
    std::ranges::transform(words, values.begin(), symmetric);
    return values;
  }
  // The Box-Muller transform. The angle covers only (-pi/2, pi/2), where the series are accurate, and a spare
  // bit gives the cosine its sign to cover the other half of the circle.
  for (int64_t i = 0, j = kBatch / 2; j < kBatch; ++i, ++j) {
    const float unit = static_cast<float>(static_cast<int32_t>(words[i] >> 1 | 1)) * 0x1p-31F;
    const float radius = std::sqrt(-2 * logarithm(unit));
    const float angle = symmetric(words[j]) * (std::numbers::pi_v<float> / 2);
    const auto side = static_cast<float>(static_cast<int32_t>(words[j] & 1) * 2 - 1);
    values[i] = radius * side * taylor<0>(angle);
    values[j] = radius * angle * taylor<1>(angle);
  }
  return values;
}

}  // namespace

uint64_t CounterRng::stream(std::string_view name) const { return XXH64(name.data(), name.size(), seed_); }

void CounterRng::initialize(const ParameterSpec& parameter, int64_t offset, std::span<float> values) const {
  const Initializer::Kind kind = parameter.initializer.kind;
  const auto scale = static_cast<float>(parameter.initializer.scale);
  if (kind == Initializer::Kind::Constant) {
    std::ranges::fill(values, scale);
    return;
  }

  const uint64_t key = stream(parameter.name);
  const int64_t end = offset + std::ssize(values);
  const int64_t first_batch = offset / kBatch;
  const int64_t end_batch = (end + kBatch - 1) / kBatch;
#pragma omp parallel for if (end_batch - first_batch >= kBatchesWorthThreads)
  for (int64_t batch = first_batch; batch < end_batch; ++batch) {
    const Batch drawn = draw(kind, key, batch);
    const int64_t first = batch * kBatch;
    const int64_t stop = std::min(end, first + kBatch);
    for (int64_t i = std::max(offset, first); i < stop; ++i) values[i - offset] = drawn[i - first] * scale;
  }
}

}  // namespace baton
