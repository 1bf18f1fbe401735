// The kernels on a real GPU. Where there is none, only the first test runs.

#include "layers/kernels/cuda/cuda_kernels.h"

#include <c10/cuda/CUDAFunctions.h>

#include "tests/layers/kernels/comparison.h"

namespace baton::testing {
namespace {

using namespace cases;

TEST(CudaKernels, TellThePlannerTheirScratchWithoutADevice) {
  const auto kernels = cuda_kernels(true);
  EXPECT_EQ(kernels->name(), "tuned CUDA");
  EXPECT_NEAR(kernels->head_scratch(16384, 1024, 50304, {}, at::kBFloat16), 4096.0 * 50304 * 6, 6e7);
  EXPECT_LT(kernels->attention_scratch(8, 2048, {.layout = {16, 16, 64}}, at::kBFloat16), 1 << 30);
}

class OnTheGpu : public ::testing::TestWithParam<KernelCase> {};

TEST_P(OnTheGpu, MatchesItsTwinAndRepeatsItsBits) {
  if (c10::cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  const KernelCase& c = GetParam();
  const auto run = [&](const Kernels& kernels, Draw draw) { return c.run(kernels, draw); };
  for (const at::ScalarType dtype : kDtypes) {
    for (int seed = 0; seed < c.seeds; ++seed) {
      for (const Sizes sizes : {Sizes::Any, Sizes::Round, Sizes::Large}) {
        SCOPED_TRACE(
            fmt::format("{}, seed {}, sizes {}", c10::toString(dtype), seed, fmt::underlying(sizes)));
        const Draw draw(seed, dtype, sizes, at::kCUDA);
        const auto expected = run(Kernels(), {seed, dtype, sizes}), actual = run(*cuda_kernels(true), draw);
        expect_agreement(actual, expected, c.agreement, dtype);
        expect_agreement(run(*cuda_kernels(false), draw), expected, c.agreement, dtype);
        expect_agreement(run(*cuda_kernels(true), draw), actual, Agreement::Exact, dtype);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(CudaKernels, OnTheGpu,
                         ::testing::ValuesIn(kernel_cases().begin(), kernel_cases().end()),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace baton::testing
