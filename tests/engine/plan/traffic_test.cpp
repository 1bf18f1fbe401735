#include "engine/plan/traffic.h"

#include <gtest/gtest.h>

#include <array>

#include "tests/engine/plan/models.h"

namespace baton::testing {
namespace {

using Sent = std::array<int64_t, 6>;  // In the order of StepTraffic.

Sent sent(const Config& config, std::span<const LayerSpec> specs, int64_t ranks, int stage) {
  const Plan plan = quiet_plan(config, specs, ranks);
  const StepTraffic t =
      predict_rank_traffic(config, {config, specs}, plan, 8)[plan.rank_at({.stage = stage})].bytes();
  return {t.pipeline, t.tensor, t.experts, t.gradients, t.weights, t.offload};
}

// The ZeRO paper's volumes: stages 0 to 2 move a model's worth twice, and stage 3 three times.
TEST(Traffic, ZeroMovesThePublishedVolumes) {
  Config config = layout(1, ScheduleKind::OneFOneB, 4, 4);
  constexpr int64_t kModel = 2 * 4000 * 3 / 4;
  EXPECT_EQ(sent(config, plain_blocks(2), 4, 0), (Sent{0, 0, 0, 2 * kModel, 0, 0}));
  for (const int64_t stage : {1, 2, 3}) {
    config.zero_stage = stage;
    EXPECT_EQ(sent(config, plain_blocks(2), 4, 0), (Sent{0, 0, 0, kModel, (stage == 3 ? 2 : 1) * kModel, 0}));
  }
  config.offload_optimizer = true;
  EXPECT_EQ(sent(config, plain_blocks(2), 4, 0).back(), 2 * 2 * 4000 / 4);
}

TEST(Traffic, RecomputationRepeatsAForwardPassAndFreezingEndsTheBackwardOne) {
  Config config = layout(2, ScheduleKind::OneFOneB, 6, 2);
  config.tensor_parallel_size = config.expert_parallel_size = 2;
  config.recompute.mode = Recompute::ExceptLast;
  std::vector<LayerSpec> specs = plain_blocks(2);
  specs[1].tensor_traffic = {2, 200};
  specs[1].expert_traffic = {2, 2000};
  EXPECT_EQ(sent(config, specs, 8, 1), (Sent{3 * 10, 8 * 100, 8 * 1000, 4000, 0, 0}));
  freeze(specs, 1);
  EXPECT_EQ(sent(config, specs, 8, 0)[0], 3 * 10);
  EXPECT_EQ(sent(config, specs, 8, 1)[0], 0);
}

TEST(Traffic, StagesThatShareAWeightExchangeItsGradient) {
  std::vector<LayerSpec> specs = plain_blocks(2);
  specs[1].parameters = specs[0].parameters;
  for (const int stage : {0, 1})
    EXPECT_EQ(sent(layout(2, ScheduleKind::OneFOneB, 3), specs, 2, stage), (Sent{3 * 10, 0, 0, 4000, 0, 0}));
}

TEST(Traffic, AnAllToAllLeavesTheNodeOnlyForItsFarPeers) {
  Config config = layout(1, ScheduleKind::OneFOneB, 5, 5);
  config.expert_parallel_size = 5;
  std::vector<LayerSpec> specs = plain_blocks(1);
  specs[0].expert_traffic = {2, 4 * 100};
  const auto ranks = predict_rank_traffic(config, {config, specs}, quiet_plan(config, specs, 5), 2);
  for (int rank = 0; rank < 5; ++rank) {
    const int near = rank < 4 ? 1 : 0;
    EXPECT_EQ(ranks[rank].inside.bytes.experts, near * 100);
    EXPECT_EQ(ranks[rank].network.bytes.experts, (4 - near) * 100);
  }
}

}  // namespace
}  // namespace baton::testing
