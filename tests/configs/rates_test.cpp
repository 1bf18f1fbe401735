// The defaults of the learning rate, its peak and its warm-up.

#include "configs/resolve.h"
#include "configs/settings.h"
#include "tests/configs/reading.h"

namespace baton::testing {
namespace {

TEST(Peak, IsTheStatedRate) {
  for (const std::string type : {"WarmupLR", "WarmupDecayLR"}) {
    const Outcome outcome = read({kTiny}, {"optimizer.params.lr=2e-5", "scheduler.type=" + type});
    EXPECT_TRUE(gives(outcome, "optimizer.params.lr=2e-05 scheduler.params.warmup_max_lr=2e-05"));
    EXPECT_EQ(outcome.notices, "");
  }
}

TEST(Peak, FollowsARateThatIsSetOverARunsOwnConfig) {
  for (const std::string scheduler :
       {R"({"type": "WarmupDecayLR"})",
        R"({"type": "OneCycle", "params": {"cycle_min_lr": 0, "cycle_max_lr": 1}})"}) {
    const ConfigText stored{"config.json", to_json(read({kTiny}, {"scheduler=" + scheduler}).config)};
    const Outcome outcome = read({stored}, {"optimizer.params.lr=0.25"});
    EXPECT_TRUE(gives(outcome, "optimizer.params.lr=0.25"));
    EXPECT_TRUE(round_trips(outcome.config));
  }
}

TEST(Peak, IsTheSchedulersOwnWhereBothAreGivenTogether) {
  const Outcome outcome = read(
      {kTiny}, {"scheduler.type=WarmupLR", "scheduler.params.warmup_max_lr=0.5", "optimizer.params.lr=0.25"});
  EXPECT_TRUE(gives(outcome, "optimizer.params.lr=0.5"));
}

TEST(Peak, MayNotLieBelowTheFloor) {
  const Config config = read({kTiny}, {"data.train=a", "train_steps=1", "optimizer.params.lr=1e-5",
                                       "scheduler.type=AnnealingLR", "scheduler.params.min_lr=6e-5"})
                            .config;
  EXPECT_TRUE(refuses([&] { require_trainable(config); }, {"min_lr is 6e-05", "1e-05"}));
  EXPECT_EQ(stored_config(to_json(config), "manifest.json").scheduler.min_lr, 6e-5);
}

TEST(FineTuning, StartsAtARateThatSuitsTheOptimizer) {
  const ModelConfig base = read({kTiny}).config.model;
  const std::pair<Strings, std::string> cases[] = {{{}, "5e-05"},
                                                   {{"scheduler.type=WarmupDecayLR"}, "5e-05"},
                                                   {{"optimizer.type=Lion"}, "1e-05"},
                                                   {{"optimizer.type=RMSprop"}, "1e-05"},
                                                   {{"optimizer.type=Adagrad"}, "0.0001"},
                                                   {{"optimizer.params.lr=1e-3"}, "0.001"}};
  for (const auto& [overrides, rate] : cases)
    EXPECT_TRUE(gives(read({}, overrides, base), "optimizer.params.lr=" + rate));
}

SchedulerConfig warming(const Strings& overrides = {}) {
  return read({kTiny, {"b.json", R"({"scheduler": {"type": "WarmupDecayLR"}})"}}, overrides).config.scheduler;
}

TEST(Warmup, IsATenthOfTheRunUpToDeepSpeedsDefault) {
  for (const auto& [length, steps] : {std::pair(5, 1), {300, 30}, {50'000, 1000}, {0, 1000}})
    EXPECT_EQ(warming().scaled_to(length).warmup_num_steps, steps);
  EXPECT_EQ(warming({"scheduler.params.total_num_steps=700"}).scaled_to(300).warmup_num_steps, 70);
  EXPECT_EQ(warming({"scheduler.params.warmup_num_steps=1000"}).scaled_to(300).warmup_num_steps, 1000);
}

TEST(Warmup, NeverGrowsOnResume) {
  const SchedulerConfig of_short_run = warming().scaled_to(300);
  EXPECT_EQ(warming().scaled_to(50'000, &of_short_run).warmup_num_steps, 30);
  const SchedulerConfig too_long{.warmup_num_steps = 1000};
  EXPECT_EQ(warming().scaled_to(300, &too_long).warmup_num_steps, 30);
}

// Hugging Face's Trainer has no warm-up by default, and DeepSpeed's schedulers make at least 2 steps of that.
TEST(Warmup, OfAutoIsTheTrainersAtAnyLength) {
  EXPECT_LE(warming({"scheduler.params.warmup_num_steps=auto"}).scaled_to(50'000).warmup_num_steps, 2);
}

}  // namespace
}  // namespace baton::testing
