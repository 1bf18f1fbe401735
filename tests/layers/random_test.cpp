#include "layers/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/error.h"
#include "layers/kernels/philox.h"
#include "layers/sampling.h"
#include "tests/support/support.h"

namespace baton::testing {
namespace {

using Kind = Initializer::Kind;

// The known answers that come with the authors' library, Random123.
TEST(Philox, GivesThePublishedAnswers) {
  using Words = std::array<uint32_t, 4>;
  constexpr uint64_t kOnes = ~uint64_t{0};
  EXPECT_EQ(philox(0, 0, 0), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(philox(kOnes, kOnes, kOnes), (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(philox(0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

constexpr int64_t kDraws = 300'000;

std::vector<float> initial(Initializer initializer, int64_t offset = 0, int64_t count = kDraws,
                           const std::string& name = "w", uint64_t seed = 1) {
  std::vector<float> values(count);
  CounterRng(seed).initialize({name, {kDraws}, initializer}, offset, values);
  return values;
}

// Kolmogorov and Smirnov's statistic, which true draws keep under 1.95 in all but one of 1,000 samples.
double distance(std::vector<float> values, double (*cdf)(double)) {
  std::ranges::sort(values);
  double largest = 0;
  for (int64_t i = 0; i < kDraws; ++i)
    largest = std::max(largest, std::abs(cdf(values[i]) - (i + 0.5) / kDraws));
  return largest * std::sqrt(kDraws);
}

double mean_product(const std::vector<float>& a, const std::vector<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0) / kDraws;
}

TEST(InitialValues, FollowTheirDistributions) {
  const auto normal = initial({Kind::Normal, 0.02});
  EXPECT_LT(distance(normal, [](double x) { return std::erfc(-x / 0.02 / std::numbers::sqrt2) / 2; }), 1.95);
  EXPECT_NEAR(std::sqrt(mean_product(normal, normal)), 0.02, 1e-4);
  EXPECT_NEAR(std::ranges::count_if(normal, [](float x) { return std::abs(x) > 0.06F; }), 0.0027 * kDraws,
              100);

  const auto uniform = initial({Kind::Uniform, 0.25});
  EXPECT_LT(distance(uniform, [](double x) { return 2 * x + 0.5; }), 1.95);
  EXPECT_LT(std::ranges::max(uniform), 0.25);
  EXPECT_GT(std::ranges::min(uniform), -0.25);

  EXPECT_EQ(initial({Kind::Constant, 1}, 5, 3), (std::vector<float>{1, 1, 1}));
}

TEST(InitialValues, AreUncorrelatedAcrossElementsNamesAndSeeds) {
  const Initializer normal{Kind::Normal, 1};
  const auto values = initial(normal);
  const double limit = 4 / std::sqrt(kDraws);
  for (const int64_t lag : {1, 2, 64, 128, 256})
    EXPECT_NEAR(mean_product(values, initial(normal, lag)), 0, limit);
  EXPECT_NEAR(mean_product(values, initial(normal, 0, kDraws, "v")), 0, limit);
  EXPECT_NEAR(mean_product(values, initial(normal, 0, kDraws, "w", 2)), 0, limit);
  EXPECT_NEAR(mean_product(values, initial(normal, int64_t{1} << 34)), 0, limit);
}

TEST(InitialValues, DoNotDependOnTheSlice) {
  for (const Kind kind : {Kind::Normal, Kind::Uniform}) {
    const auto whole = initial({kind, 0.3});
    for (const auto& [offset, count] : {std::pair{0, 0}, {0, 1}, {3, 2}, {255, 258}, {1001, 250'000}}) {
      EXPECT_TRUE(
          std::ranges::equal(initial({kind, 0.3}, offset, count), std::span(whole).subspan(offset, count)));
    }
  }
}

TEST(Sampling, DrawsInProportionToWhatTheFiltersLeave) {
  constexpr int kTokens = 4000;
  std::vector<float> logits{0.1F, 0.4F, 0.25F, 0.1F, 0.15F};
  for (float& logit : logits) logit = std::log(logit) + 200;  // Too large for a naive exponential.
  const std::pair<SamplingOptions, std::array<double, 5>> cases[] = {
      {{}, {10, 40, 25, 10, 15}},
      {{.temperature = 0}, {0, 1, 0, 0, 0}},
      {{.temperature = 1e-300}, {0, 1, 0, 0, 0}},
      {{.temperature = 0.5}, {100, 1600, 625, 100, 225}},
      {{.top_k = 2}, {0, 40, 25, 0, 0}},
      {{.top_k = 4}, {10, 40, 25, 10, 15}},  // The fourth place is a tie.
      {{.top_k = 99}, {10, 40, 25, 10, 15}},
      {{.top_p = 0}, {0, 1, 0, 0, 0}},
      {{.top_p = 0.7}, {0, 40, 25, 0, 15}},
      {{.top_k = 3, .top_p = 0.7}, {0, 40, 25, 0, 0}},
      {{.temperature = 0.5, .top_p = 0.7}, {0, 1600, 625, 0, 0}},
  };
  for (const auto& [options, weights] : cases) {
    std::array<int, 5> counts{};
    for (int draw = 0; draw < kTokens; ++draw) ++counts.at(sample_token(logits, options, draw));
    for (size_t token = 0; token < counts.size(); ++token) {
      const double expected = kTokens * weights[token] / std::reduce(weights.begin(), weights.end());
      EXPECT_NEAR(counts[token], expected, 4 * std::sqrt(expected))
          << "token " << token << " at " << options.temperature << ", " << options.top_k << ", "
          << options.top_p;
    }
  }
}

TEST(Sampling, IsAFunctionOfTheSeedAndTheDraw) {
  const std::vector<float> logits(100'000);
  const int64_t token = sample_token(logits, {.seed = 7}, 3);
  EXPECT_EQ(sample_token(logits, {.seed = 7}, 3), token);
  EXPECT_NE(sample_token(logits, {.seed = 8}, 3), token);
  EXPECT_NE(sample_token(logits, {.seed = 7}, 4), token);
}

TEST(Sampling, RefusesBadOptionsAndLogits) {
  const std::pair<SamplingOptions, std::string_view> cases[] = {
      {{.temperature = -1}, "temperature is -1"},
      {{.temperature = NAN}, "temperature is nan"},
      {{.top_k = -2}, "top-k is -2"},
      {{.top_p = 1.5}, "top-p is 1.5"},
      {{.top_p = NAN}, "top-p is nan"},
  };
  for (const auto& bad : cases)
    EXPECT_TRUE(refuses([&] { sample_token(std::array{0.F}, bad.first, 0); }, {bad.second}));
  for (const float logit : {NAN, INFINITY, -INFINITY}) {
    EXPECT_THROW(sample_token(std::array{0.F, logit}, {.temperature = 0}, 0), Error);
  }
}

}  // namespace
}  // namespace baton::testing
