#include "engine/elastic/phases.h"

#include <random>

#include "tests/engine/plan/models.h"
#include "tests/support/support.h"

namespace baton::testing {
namespace {

Config freezing(int64_t stages, int64_t groups, ScheduleKind schedule = ScheduleKind::OneFOneB) {
  Config config = layout(stages, schedule, 24, groups);
  config.model.num_layers = 12;
  config.freeze.alpha = 1.0 / 3;
  return config;
}

// The stage counts that a run goes through, each once.
std::vector<int> stages_passed(const Config& config, int64_t ranks) {
  const Phases phases(config, textbook_gpt(config), ranks);
  std::vector<int> passed;
  for (int64_t frozen = 0; frozen <= phases.blocks(); ++frozen) {
    const int stages = phases.place({frozen}).plan.stages;
    if (passed.empty() || passed.back() != stages) passed.push_back(stages);
  }
  return passed;
}

TEST(FreezeSpecs, ATiedMatrixFreezesInTheHeadToo) {
  Config config = freezing(1, 1);
  config.model.tie_embeddings = true;
  config.model.parallel_residual = false;
  std::vector<LayerSpec> specs = textbook_gpt(config);
  specs.back().parameters.push_back({"head.norm.weight", {128}});
  EXPECT_FALSE(freeze_specs(specs, {}).front().frozen);

  specs = freeze_specs(specs, {.frozen = 2, .cached = 1});
  EXPECT_EQ(std::ranges::count(specs, true, &LayerSpec::frozen), 5);
  EXPECT_EQ(specs.back().parameters[0].role, Role::Frozen);
  EXPECT_EQ(specs.back().parameters[1].role, Role::Trained);
  EXPECT_EQ(specs[2].cost.forward, 0);
  EXPECT_EQ(specs[4].cost.forward, specs[6].cost.forward);
}

TEST(FreezeSpecs, TheCacheStopsBeforeExperts) {
  std::vector<LayerSpec> specs = textbook_gpt(freezing(1, 1));
  for (LayerSpec& spec : specs) spec.output_shape = {64, 128};
  specs[1 + 3].parameters[0].per_expert = true;
  EXPECT_EQ(cacheable_blocks(specs, 2), 2);
  EXPECT_EQ(cacheable_blocks(specs, 9), 3);
}

TEST(Phases, ThePipelineShrinksThroughTheDivisorsOfTheRanks) {
  EXPECT_EQ(stages_passed(freezing(4, 4), 4), (std::vector{4, 2, 1}));
  const std::vector<int> of_six = stages_passed(freezing(6, 6), 6);
  EXPECT_EQ(std::vector(of_six.begin(), of_six.begin() + 3), (std::vector{6, 3, 2}));
}

TEST(Phases, GroupsAndSettingsHoldItBack) {
  Config config = freezing(4, 2);
  EXPECT_EQ(stages_passed(config, 4), (std::vector{4, 2}));
  std::string notices;
  Phases(config, textbook_gpt(config), 4).explain([&](const std::string& notice) { notices += notice; });
  EXPECT_NE(notices.find("gradient_groups=4"), std::string::npos) << notices;

  config = freezing(4, 4);
  config.freeze.min_stages = 2;
  EXPECT_EQ(stages_passed(config, 4), (std::vector{4, 2}));

  config.freeze.elastic = false;
  const Phases fixed(config, textbook_gpt(config), 4);
  EXPECT_EQ(fixed.place({9, 7}).plan.chunks, fixed.place({}).plan.chunks);
}

TEST(Phases, FrozenLayersCountAtTheirTrueCost) {
  Config config = freezing(2, 1);
  config.pipeline.partition = {.method = PartitionMethod::Listed, .counts = {11, 1}};
  const Phases phases(config, plain_blocks(12), 2);
  EXPECT_EQ(unit_counts(phases.place({}).plan), (std::vector{11, 1}));
  // Six frozen blocks cost as much as two unfrozen ones, or nothing once they are cached.
  EXPECT_EQ(unit_counts(phases.place({6}).plan), (std::vector{8, 4}));
  EXPECT_EQ(unit_counts(phases.place({6, 6}).plan), (std::vector{9, 3}));
}

TEST(Phases, NoLayoutNeedsMoreMemoryThanTheFirst) {
  std::mt19937 random(7);
  const auto pick = [&](std::vector<int64_t> choices) { return choices[random() % choices.size()]; };
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t stages = pick({1, 2, 3, 4, 6});
    const int64_t ranks = stages * pick({1, 2});
    Config config = freezing(stages, ranks, static_cast<ScheduleKind>(trial % 6));
    config.model.vocab_size = pick({256, 20'000});
    config.model.seq_length = pick({8, 512});
    config.model.tie_embeddings = pick({0, 1}) != 0;
    config.model.parallel_residual = pick({0, 1}) != 0;
    config.zero_stage = pick({0, 1, 2, 3});
    config.recompute.mode = static_cast<Recompute>(pick({0, 1, 2}));
    const Phases phases(config, textbook_gpt(config), ranks);
    for (const Depths depths : {Depths{1, 0}, {4, 1}, {9, 9}, {12, 9}}) {
      const Plan plan = phases.place(depths).plan;
      EXPECT_LE(plan.peak_bytes(), phases.place({}).plan.peak_bytes()) << trial << " " << depths.frozen;
      EXPECT_EQ(plan.stages * plan.replicas, ranks);
      EXPECT_EQ(plan.stages, phases.place({depths.frozen}).plan.stages);
    }
  }
}

}  // namespace
}  // namespace baton::testing
