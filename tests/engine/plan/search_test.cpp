#include "engine/plan/search.h"

#include "configs/changes.h"
#include "configs/resolve.h"
#include "configs/settings.h"
#include "engine/plan/memory.h"
#include "engine/plan/timing.h"
#include "tests/engine/plan/models.h"
#include "tests/support/support.h"

namespace baton::testing {
namespace {

using enum ScheduleKind;

constexpr auto kNoDeadline = std::chrono::steady_clock::time_point::max();

void ignore(const std::string&) {}

Config read(std::string_view settings, const std::vector<std::string>& overrides = {}) {
  constexpr std::string_view kModel =
      R"("model": {"num_layers": 8, "hidden_size": 1024, "num_attention_heads": 8, "seq_length": 2048, "vocab_size": 32768})";
  return Settings::parse(fmt::format("{{{}, {}}}", kModel, settings), "test", overrides).to_config(ignore);
}

// Adds every schedule and way of sharding for the batch on 4 ranks, with the cost partition and segments
// of one block.
void add_layouts(Config config, std::vector<Layout>& layouts) {
  const int64_t replicas = replica_count(config, 4);
  const int64_t global = config.batch.global;
  for (int64_t micro = 1; micro <= global / replicas; micro *= 2) {
    config.batch.micro = micro;
    const auto specs = textbook_gpt(config);
    const ModelSizes model(config, specs);
    for (config.zero_stage = 0; config.zero_stage <= (replicas > 1 ? 3 : 0); ++config.zero_stage) {
      config.batch = {global, micro, 0, config.zero_stage >= 2 ? global / micro : replicas};
      for (const ScheduleKind schedule : {OneFOneB, GPipe, Interleaved, ZeroBubble, ZeroBubbleV}) {
        for (const Recompute mode : {Recompute::Never, Recompute::ExceptLast, Recompute::Always}) {
          config.pipeline.schedule = schedule;
          config.recompute.mode = mode;
          const Plan plan = make_plan(config, model, 4, ignore);
          const Layout& layout =
              layouts.emplace_back(config, step_seconds(config, model, plan), 0, plan.peak_bytes());
          EXPECT_LE(step_seconds_bound(config, model, outline_plan(config, 4)), layout.step_seconds);
          EXPECT_LE(peak_bytes_bound(config, model, outline_plan(config, 4)), layout.peak_bytes);
        }
      }
    }
  }
}

std::vector<Layout> every_layout(Config config) {
  std::vector<Layout> layouts;
  for (const int64_t tensor : divisors(4)) {
    for (const int64_t stages : divisors(4 / tensor)) {
      for (const int64_t experts : divisors(std::gcd(4 / tensor / stages, config.model.moe.num_experts))) {
        config.tensor_parallel_size = tensor;
        config.pipeline.stages = stages;
        config.expert_parallel_size = experts;
        for (const bool offload : {false, true}) {
          config.offload_optimizer = offload;
          add_layouts(config, layouts);
        }
      }
    }
  }
  return layouts;
}

class SearchWithExperts : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, SearchWithExperts, ::testing::Values(1, 4));

TEST_P(SearchWithExperts, PruningLosesNothingToTryingEveryLayout) {
  const Config config = read(R"("train_batch_size": 8, "bf16": {"enabled": true})",
                             {GetParam() == 1 ? "train_batch_size=32"  // Long enough for previews.
                                              : fmt::format("model.moe.num_experts={}", GetParam())});
  std::vector<Layout> layouts = every_layout(config);
  std::ranges::sort(layouts, {}, &Layout::peak_bytes);
  for (const size_t fitting : {size_t{1}, layouts.size() / 20, layouts.size() / 4, layouts.size()}) {
    const int64_t limit = layouts[fitting - 1].peak_bytes;
    const SearchResult result = search_layouts(config, textbook_gpt, 4, limit);
    ASSERT_FALSE(result.ranked.empty());
    EXPECT_LE(result.ranked.front().step_seconds,
              std::ranges::min(std::span(layouts).first(fitting), {}, &Layout::step_seconds).step_seconds);
    EXPECT_TRUE(std::ranges::is_sorted(result.ranked, {}, &Layout::step_seconds));
    for (const Layout& layout : result.ranked) EXPECT_LE(layout.peak_bytes, limit);
    EXPECT_EQ(fastest_layout(config, textbook_gpt, 4, limit, kNoDeadline).value_or(Layout{}).step_seconds,
              result.ranked.front().step_seconds);
  }
  EXPECT_FALSE(fastest_layout(config, textbook_gpt, 4, 1, kNoDeadline));
  EXPECT_THROW(fastest_layout(config, textbook_gpt, 4, 0, std::chrono::steady_clock::now()), Error);

  const SearchResult none = search_layouts(config, textbook_gpt, 4, 1);
  ASSERT_TRUE(none.ranked.empty());
  EXPECT_LE(none.closest->peak_bytes, layouts.front().peak_bytes);
  EXPECT_FALSE(search_layouts(config, textbook_gpt, 4, none.closest->peak_bytes).ranked.empty());
  EXPECT_TRUE(search_layouts(config, textbook_gpt, 4, none.closest->peak_bytes - 1).ranked.empty());
}

TEST(Search, TheFlagsReproduceEachLayout) {
  const auto resolved = [](Config config) {
    settle_batch(config, 4, std::nullopt, ignore);
    return config;
  };
  for (
      const std::string_view settings : {
          R"("train_batch_size": 12, "gradient_groups": 6, "train_micro_batch_size_per_gpu": 1)",
          R"("train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 3, "pipeline": {"stages": 2, "partition": [5, 5]})",
          R"("train_batch_size": 6, "pipeline": {"stages": 4, "schedule": "interleaved", "chunks": 2},
              "zero_optimization": {"stage": 2}, "activation_checkpointing": {"mode": "always", "interval": 3})",
          R"("train_batch_size": 8, "tensor_parallel": {"size": 2}, "model.moe.num_experts": 2,
              "expert_parallel": {"size": 2}, "zero_optimization": {"stage": 3, "cpu_offload": true})",
          R"("train_batch_size": 8, "train_micro_batch_size_per_gpu": 1, "pipeline": {"stages": 4},
              "freeze": {"alpha": 0.5})",
      }) {
    const Config own = resolved(read(settings));
    for (const int64_t memory : {int64_t{0}, int64_t{3} << 29}) {
      const SearchResult result = search_layouts(read(settings), textbook_gpt, 4, memory);
      ASSERT_FALSE(result.ranked.empty());
      for (const Layout& layout : result.ranked) {
        const Config config = resolved(read(settings, layout.overrides));
        const auto specs = textbook_gpt(config);
        const Plan plan = quiet_plan(config, specs, 4);
        EXPECT_EQ(plan.peak_bytes(), layout.peak_bytes);
        EXPECT_EQ(step_seconds(config, {config, specs}, plan), layout.step_seconds);
        EXPECT_EQ(config.batch.global, own.batch.global);
        EXPECT_EQ(config.batch.gradient_groups, layout.config.batch.gradient_groups);
        const bool same_bits =
            std::ranges::count(changes(own, config), Change::Effect::Numerics, &Change::effect) == 0;
        EXPECT_EQ(layout.changes_bits.empty(),
                  same_bits && config.offload_optimizer == own.offload_optimizer);
      }
    }
  }
}

TEST(Search, NeedsOnlyTheGlobalBatchOfALayoutThatDoesNotSuitTheRanks) {
  EXPECT_FALSE(search_layouts(read(R"("train_batch_size": 7, "pipeline": {"stages": 3})"), textbook_gpt, 4, 0)
                   .ranked.empty());
  EXPECT_TRUE(refuses([] { search_layouts(read(R"("train_batch_size": 4)"), textbook_gpt, 97, 0); },
                      {"97 ranks", "batch of 4"}));
}

TEST(Search, KeepsTensorGroupsInsideANode) {
  const auto largest = [](int64_t node_ranks) {
    int64_t size = 0;
    for (const Layout& layout :
         search_layouts(read(R"("train_batch_size": 2)"), textbook_gpt, 8, 0, node_ranks).ranked)
      size = std::max(size, layout.config.tensor_parallel_size);
    return size;
  };
  EXPECT_EQ(std::tuple(largest(8), largest(6), largest(1)), std::tuple(8, 2, 1));
}

TEST(Timing, AStepIsItsPassesTransfersExchangeAndUpdate) {
  Config config = layout(2, GPipe, 2, 2);
  config.device = DeviceChoice::Cpu;
  const HardwareRates rates = assumed_rates(config);
  std::vector<LayerSpec> specs = plain_blocks(2);
  const double pass = 1e9 * (1 + rates.idle_tokens / 64) / rates.operations;
  for (LayerSpec& spec : specs) spec.cost = {1e9, 1e9, 1e9};
  specs[0].memory.output = 1e7;
  const auto expect = [&](double parameters, double backward) {
    for (LayerSpec& spec : specs) spec.parameters[0].shape = {static_cast<int64_t>(parameters)};
    const double update = 28 * parameters / rates.memory_bytes + 2 * parameters / rates.link_bytes;
    const double seconds = 2 * (pass + 1e7 / rates.link_bytes + backward) + update;
    EXPECT_NEAR(step_seconds(config, {config, specs}, quiet_plan(config, specs, 4)), seconds, 1e-6 * seconds);
  };
  expect(1e6, 2 * pass);                // The exchange hides behind the backward pass,
  expect(1e9, 2e9 / rates.link_bytes);  // or outlasts it.
}

}  // namespace
}  // namespace baton::testing
