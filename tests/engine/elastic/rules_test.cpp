#include "engine/elastic/rules.h"

#include "tests/engine/plan/models.h"
#include "tests/support/support.h"

namespace baton::testing {
namespace {

using Counts = std::vector<int64_t>;

Counts first_seven(const FreezeConfig& freeze, int64_t blocks) {
  Counts counts;
  for (int64_t intervals = 1; intervals <= 7; ++intervals)
    counts.push_back(scheduled_blocks(freeze, blocks, intervals));
  return counts;
}

// Steps of 4 samples, and epochs of 10.
FreezeRules rules_of(const FreezeConfig& freeze) {
  return {{.batch = {.global = 4}, .freeze = freeze}, 12, 10};
}

RunState after(int64_t step, int64_t frozen = 0, std::vector<double> norms = {}) {
  return {.step = step,
          .samples_consumed = 4 * step,
          .frozen_blocks = frozen,
          .block_gradient_norms = std::move(norms)};
}

std::vector<double> calmest_at(int block) {
  std::vector<double> norms(12, 2);
  norms[block] = 1;
  return norms;
}

TEST(FreezeSchedule, GivesThePublishedCounts) {
  for (const double third : {1.0 / 3, 0.333, 0.3333334})
    EXPECT_EQ(first_seven({.alpha = third}, 12), (Counts{4, 7, 9, 10, 11, 11, 12})) << third;
  EXPECT_EQ(first_seven({.alpha = 0.5}, 12), (Counts{6, 9, 11, 12, 12, 12, 12}));
}

TEST(FreezeSchedule, GoesOnFromTheFixedLayers) {
  EXPECT_EQ(first_seven({.layers = 3}, 12), Counts(7, 3));
  EXPECT_EQ(first_seven({.layers = 4, .alpha = 0.5}, 12), (Counts{8, 10, 11, 12, 12, 12, 12}));
  EXPECT_EQ(first_seven({.layers = 12, .alpha = 0.5}, 12), Counts(7, 12));
}

TEST(FreezeSchedule, FindsTheNextChangeHoweverFar) {
  EXPECT_EQ(intervals_to_exceed({.alpha = 1.0 / 3}, 12, 11), 7);
  EXPECT_EQ(intervals_to_exceed({.alpha = 1.0 / 3}, 12, 12), std::nullopt);
  EXPECT_EQ(intervals_to_exceed({.layers = 3}, 12, 3), std::nullopt);
  EXPECT_EQ(intervals_to_exceed({.alpha = 1e-9}, 2, 0), 1);
  EXPECT_NEAR(*intervals_to_exceed({.alpha = 1e-9}, 2, 1), 0.693147e9, 1e4);
}

TEST(FreezeRules, AnEpochEndsWithTheStepThatTakesItsLastSample) {
  Counts frozen;
  for (int64_t step = 0; step <= 8; ++step)
    frozen.push_back(rules_of({.alpha = 0.5}).decide(after(step)).frozen_blocks);
  EXPECT_EQ(frozen, (Counts{0, 0, 0, 6, 6, 9, 9, 9, 11}));
  EXPECT_EQ(rules_of({.alpha = 0.5}).frozen_steps(after(0), 8), 5);
  EXPECT_EQ(rules_of({.alpha = 0.5}).frozen_steps(after(0), 3), 0);
  EXPECT_EQ(rules_of({.layers = 1}).frozen_steps(after(2), 8), 6);
}

TEST(FreezeRules, TheGradientRuleFreezesThroughTheCalmestBlockAtMost) {
  const FreezeRules rules = rules_of({.alpha = 0.5, .interval = 5, .rule = FreezeRule::GradientNorm});
  EXPECT_EQ(rules.decide(after(5, 0, calmest_at(2))).frozen_blocks, 3);
  EXPECT_EQ(rules.decide(after(5, 0, calmest_at(11))).frozen_blocks, 6);
  EXPECT_EQ(rules.decide(after(50, 4, calmest_at(11))).frozen_blocks, 8);
  EXPECT_EQ(rules.decide(after(50, 4, calmest_at(1))).frozen_blocks, 5) << "frozen blocks do not count";

  const FreezeRules::Verdict between = rules.decide(after(6, 3, calmest_at(5)));
  EXPECT_EQ(between.frozen_blocks, 3);
  EXPECT_EQ(between.block_gradient_norms, calmest_at(5));

  const FreezeRules::Verdict due = rules.decide(after(10, 3, calmest_at(5)));
  EXPECT_EQ(due.frozen_blocks, 6);
  EXPECT_EQ(rules.decide(after(10, 6, due.block_gradient_norms)).frozen_blocks, 6);
}

TEST(FreezeRules, ABlocksNormTakesInBothItsHalves) {
  const std::vector<LayerSpec> specs{{}, {.block = 0}, {.block = 0}, {.block = 1}, {}};
  const FreezeRules rules({.freeze = {.alpha = 0.5, .rule = FreezeRule::GradientNorm}}, 2, 10);
  EXPECT_EQ(rules.add_norms(after(1, 0, {1, 1}), specs, std::vector<double>{99, 9, 16, 4, 99}),
            (std::vector<double>{6, 3}));
}

TEST(FreezeRules, NothingThaws) {
  EXPECT_EQ(rules_of({.alpha = 0.01}).decide(after(3, 7)).frozen_blocks, 7);
  EXPECT_TRUE(refuses([] { rules_of({.layers = 6}).require_no_thaw(after(3, 7), "run"); },
                      {"7 blocks", "freeze.layers to 7", "init_from"}));
  EXPECT_NO_THROW(rules_of({.layers = 7}).require_no_thaw(after(3, 7), "run"));
}

}  // namespace
}  // namespace baton::testing
