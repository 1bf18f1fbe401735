#include "engine/bit_sum.h"

#include <ATen/ops/linspace.h>
#include <gtest/gtest.h>

namespace baton {
namespace {

// 30 elements are a square of 25, and 5 that are left over.
TEST(PositionalBitSums, ChangeWithAnyTwoSignsAndAnyTwoPlaces) {
  constexpr int64_t kCount = 30;
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
    const at::Tensor x = at::linspace(1, 9, kCount).to(dtype);
    const at::Tensor sums = positional_bit_sums(x);
    EXPECT_TRUE(sums.equal(positional_bit_sums(x.clone())));
    for (int64_t i = 0; i < kCount; ++i) {
      for (int64_t j = 0; j < i; ++j) {
        const at::Tensor negated = x.clone(), swapped = x.clone();
        for (const int64_t k : {i, j}) {
          negated[k].neg_();
          swapped[k].copy_(x[i + j - k]);
        }
        EXPECT_FALSE(sums.equal(positional_bit_sums(negated))) << i << " and " << j;
        EXPECT_FALSE(sums.equal(positional_bit_sums(swapped))) << i << " and " << j;
      }
    }
  }
}

}  // namespace
}  // namespace baton
