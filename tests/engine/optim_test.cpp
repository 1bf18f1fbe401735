#include <cmath>
#include <numbers>

#include "engine/optim/learning_rate.h"
#include "engine/optim/loss_scale.h"
#include "engine/plan/bucket.h"
#include "tests/support/support.h"

namespace baton {
namespace {

constexpr double kPi = std::numbers::pi;

// Compares 30 updates of a run of 20 steps, at a base rate of 2, with `expected(update)`.
void expect_rates(const SchedulerConfig& scheduler, const std::function<double(double)>& expected) {
  for (int update = 1; update <= 30; ++update) {
    EXPECT_NEAR(rates_at(scheduler, {.lr = 2}, update, 20).lr, expected(update), 1e-12)
        << "update " << update;
  }
}

TEST(LearningRate, WarmupIsLogarithmicByDefault) {
  expect_rates({.type = SchedulerType::Warmup, .warmup_num_steps = 8, .warmup_min_lr = 1, .warmup_max_lr = 3},
               [](double k) { return k == 1   ? 1
                                     : k < 10 ? 1 + 2 * std::log(k - 1) / std::log(8)
                                              : 3; });
}

TEST(LearningRate, WarmupDecayFallsToItsMinimumAtTheEndOfTheRun) {
  expect_rates({.type = SchedulerType::WarmupDecay,
                .warmup_num_steps = 4,
                .warmup_type = WarmupType::Linear,
                .warmup_max_lr = 1},
               [](double k) {
                 return k == 1 ? 0 : k < 6 ? (k - 2) / 4 : k < 22 ? (22 - k) / 16 : 0;
               });
}

TEST(LearningRate, WarmupCosineSpansItsOwnLength) {
  expect_rates(
      {.type = SchedulerType::WarmupCosine,
       .total_num_steps = 15,
       .warmup_num_steps = 5,
       .warmup_type = WarmupType::Linear,
       .warmup_min_ratio = 0.5,
       .cos_min_ratio = 0.1},
      [](double k) {
        return k == 1 ? 0 : k < 7 ? 1 + (k - 2) / 5 : k < 16 ? 1.1 + 0.9 * std::cos(kPi * (k - 6) / 10) : 0.2;
      });
}

TEST(LearningRate, OneCycleRisesFallsAndDecays) {
  SchedulerConfig cycle{.type = SchedulerType::OneCycle,
                        .cycle_min_lr = 1,
                        .cycle_max_lr = 5,
                        .cycle_first_step_size = 4,
                        .cycle_second_step_size = 8,
                        .decay_step_size = 2,
                        .decay_lr_rate = 0.5,
                        .decay_mom_rate = 0.01};
  expect_rates(cycle, [](double k) { return k <= 5 ? k : k <= 13 ? 5 - (k - 5) / 2 : 4 / (k - 9); });
  EXPECT_DOUBLE_EQ(rates_at(cycle, {}, 1, 20).beta1, 0.8);
  EXPECT_DOUBLE_EQ(rates_at(cycle, {}, 3, 20).beta1, 0.85);
  EXPECT_DOUBLE_EQ(rates_at(cycle, {}, 17, 20).beta1, 0.9 * 1.02);
  EXPECT_DOUBLE_EQ(rates_at(cycle, {}, 3, 20).beta2, 0.99);
  cycle.cycle_first_stair_count = 2;
  EXPECT_DOUBLE_EQ(rates_at(cycle, {}, 4, 20).lr, 3);
}

TEST(LearningRate, AnnealingIsGptNeoxs) {
  SchedulerConfig annealing{.type = SchedulerType::Annealing, .warmup_fraction = 0.2, .min_lr = 0.5};
  expect_rates(annealing, [](double k) {
    return k == 1 ? 0.5 : k <= 5 ? (k - 1) / 2 : std::max(0.5, (21 - k) / 8);
  });
  annealing.decay_style = DecayStyle::Cosine;
  expect_rates(annealing, [](double k) {
    return k == 1 ? 0.5 : k <= 5 ? (k - 1) / 2 : 1.25 + 0.75 * std::cos(kPi * (k - 5) / 16);
  });
}

TEST(LearningRate, AShortRunReachesItsPeakByDefault) {
  using enum SchedulerType;
  for (const SchedulerType type : {Warmup, WarmupDecay, WarmupCosine, OneCycle}) {
    const SchedulerConfig scheduler{.type = type, .warmup_max_lr = 2, .cycle_max_lr = 2};
    EXPECT_DOUBLE_EQ(rates_at(scheduler, {.lr = 2}, type == OneCycle ? 51 : 11, 100).lr, 2);
  }
}

TEST(LearningRate, NeverLeavesTheRangeFromZeroToItsPeak) {
  using enum SchedulerType;
  for (const SchedulerType type : {Warmup, WarmupDecay, WarmupCosine, OneCycle, Annealing}) {
    const SchedulerConfig scheduler{.type = type, .warmup_max_lr = 2, .cycle_max_lr = 2};
    for (int64_t length = 1; length <= 120; ++length) {
      for (int64_t update = 1; update <= length; ++update) {
        const double lr = rates_at(scheduler, {.lr = 2}, update, length).lr;
        ASSERT_TRUE(lr >= 0 && lr <= 2) << lr << " at update " << update << " of " << length;
      }
    }
  }
  EXPECT_EQ(rates_at({.type = Annealing}, {.lr = 2}, 1, 20).lr, 2);
}

// The scales are those of DynamicLossScaler in DeepSpeed 0.20.4, where x is an overflow.
TEST(LossScale, HysteresisIsDeepSpeeds) {
  const std::tuple<int64_t, bool, std::vector<double>> cases[] = {
      {1, false, {128, 64, 64, 32, 16, 8, 8, 4, 4, 4, 8, 4, 2, 1}},
      {3, false, {256, 256, 256, 128, 64, 32, 32, 16, 16, 16, 32, 32, 32, 16}},
      {3, true, {256, 256, 256, 256, 256, 128, 128, 128, 128, 128, 256, 256, 256, 128}}};
  for (const auto& [hysteresis, consecutive, expected] : cases) {
    const LossScaleConfig config{.initial_scale_power = 8,
                                 .loss_scale_window = 2,
                                 .hysteresis = hysteresis,
                                 .consecutive_hysteresis = consecutive};
    RunState state;
    start_loss_scale(config, state);
    std::vector<double> scales;
    for (const char step : std::string_view("xx.xxx.x...xxx")) {
      step == 'x' ? void(count_overflow(config, state)) : count_clean_step(config, state);
      scales.push_back(state.loss_scale);
    }
    EXPECT_EQ(scales, expected) << hysteresis << consecutive;
  }
}

TEST(LossScale, AResumeWithLessHysteresisTakesEffectAtOnce) {
  RunState state{.loss_scale = 8, .loss_scale_hysteresis = 5};
  const LossScaleConfig config{.hysteresis = 1};
  start_loss_scale(config, state);
  count_overflow(config, state);
  EXPECT_EQ(state.loss_scale, 4);
}

TEST(LossScale, FollowsDeepSpeedsRules) {
  const LossScaleConfig config{.initial_scale_power = 2, .loss_scale_window = 2};
  RunState state;
  start_loss_scale(config, state);
  std::vector<double> scales;
  for (const char step : std::string_view("xxx.....xx")) {
    step == 'x' ? void(count_overflow(config, state)) : count_clean_step(config, state);
    scales.push_back(state.loss_scale);
  }
  EXPECT_EQ(scales, (std::vector<double>{4, 2, 1, 1, 1, 2, 2, 4, 4, 2}));
  EXPECT_TRUE(count_overflow(config, state));
  EXPECT_FALSE(count_overflow(config, state));
}

TEST(Buckets, ASharedWeightStandsAlone) {
  const ParameterSpec tied{"tied", {10, 4}};
  const std::vector<LayerSpec> specs{{.name = "first", .parameters = {tied, {"a", {3}}}},
                                     {.name = "bare"},
                                     {.name = "last", .parameters = {{"b", {5}}, tied, {"c", {2}}}}};
  const std::vector<Bucket> buckets = make_buckets(specs);
  ASSERT_EQ(buckets.size(), 3);
  EXPECT_EQ(buckets[0].layers, (std::vector{0, 2}));
  EXPECT_EQ(buckets[1].name, "first");
  EXPECT_EQ(buckets[2].offsets, (std::vector<int64_t>{0, 5, 7}));
  EXPECT_EQ(buckets[2].first_parameter, 2);
}

TEST(Buckets, ShardsCoverEverythingEvenlyAndSplitNoBlock) {
  const std::vector<LayerSpec> specs{
      {.name = "layer", .parameters = {{"a", {7}}, {"b", {50, 1001}}, {"c", {4096}}, {"d", {9000}}}}};
  const Bucket bucket = make_buckets(specs)[0];
  for (int replicas = 1; replicas <= 40; ++replicas) {
    int64_t covered = 0;
    for (int replica = 0; replica < replicas; ++replica) {
      const IndexRange shard = bucket.shard({replica, replicas});
      EXPECT_EQ(shard.begin, covered);
      EXPECT_LE(shard.size(), bucket.size() / replicas + kNormBlock + 1);
      for (const Bucket::Piece& piece : bucket.pieces(shard)) {
        EXPECT_EQ(piece.offset % kNormBlock, 0);
        covered += piece.size;
      }
    }
    EXPECT_EQ(covered, bucket.size());
  }
}

}  // namespace
}  // namespace baton
