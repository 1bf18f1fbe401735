#include "configs/resolve.h"

#include "base/units.h"
#include "configs/changes.h"
#include "configs/settings.h"
#include "tests/configs/reading.h"

namespace baton::testing {
namespace {

struct BatchCase {
  BatchConfig stated;  // Global, micro, accumulation, groups.
  int64_t replicas;
  std::string result;  // The same four, or the error.
  std::string notice;
};

void check(const std::vector<BatchCase>& cases, const std::optional<BatchConfig>& saved) {
  for (const BatchCase& c : cases) {
    std::string result;
    std::string notices;
    try {
      const BatchConfig b =
          resolve_batch(c.stated, c.replicas, saved, [&](const std::string& line) { notices += line; });
      result = fmt::format("[{} {} {} {}]", b.global, b.micro, b.accumulation, b.gradient_groups);
    } catch (const InputError& error) {
      result = error.what();
    }
    EXPECT_TRUE(holds(result, {c.result}));
    EXPECT_TRUE(holds(notices, {c.notice}));
    EXPECT_EQ(notices.empty(), c.notice.empty()) << notices;
  }
}

TEST(Batch, FollowsDeepSpeedsRule) {
  check({{{32, 4, 0, 0}, 2, "[32 4 4 2]"},
         {{32, 0, 4, 0}, 2, "[32 4 4 2]"},
         {{0, 4, 4, 0}, 2, "[32 4 4 2]"},
         {{32, 4, 4, 0}, 2, "[32 4 4 2]"},
         {{32, 0, 0, 0}, 2, "[32 16 1 2]"},
         {{0, 4, 0, 0}, 2, "[8 4 1 2]"},
         {{0, 0, 4, 0}, 2, "gives no batch size"},
         {{30, 4, 0, 0},
          2,
          "train_batch_size 30 is not a multiple of micro-batch 4 x 2 replicas. Use 24 or 32."},
         {{2, 4, 0, 0}, 1, "Use 4."},
         {{30, 0, 4, 0}, 2, "gradient_accumulation_steps 4 x 2 replicas"},
         {{32, 4, 2, 0}, 2, "Use 16 as train_batch_size, or leave one of the three out"},
         {{0, 1 << 24, 1 << 24, 0}, 1 << 20, "more than"},
         {{1 << 24, 1, 0, 0}, 1, "the limit is"}},
        {});
}

TEST(Batch, StatedGroupsFreeTheReplicaCount) {
  check({{{28, 4, 0, 4}, 3, "[28 4 3 4]"},
         {{32, 0, 0, 4}, 1, "[32 8 4 4]"},
         {{32, 0, 0, 4}, 3, "[32 8 2 4]"},
         {{0, 2, 0, 4}, 2, "[8 2 2 4]"},
         {{32, 4, 0, 2}, 4, "[32 4 2 4]", "rises from 2 to 4"},
         {{30, 4, 0, 2}, 2, "Use 28 or 32"},
         {{8, 4, 0, 4}, 2, "Use at most 2"}},
        {});
}

TEST(Batch, AResumedRunKeepsItsBatchOnAnyReplicas) {
  check({{{0, 4, 4, 0}, 2, "[32 4 4 2]"},
         {{0, 4, 4, 0}, 1, "[32 4 8 2]", "8 rather than 4"},
         {{32, 0, 0, 0}, 1, "[32 4 8 2]"},
         {{32, 4, 0, 0}, 3, "[32 4 3 3]", "bits now differ"},
         {{32, 4, 0, 0}, 10, "[32 4 1 8]", "2 of the 10 replicas will be idle"},
         {{64, 0, 0, 0}, 2, "[64 4 8 2]"},
         {{4, 0, 0, 0}, 1, "[4 4 1 1]", "falls from 2 to 1"},
         {{0, 5, 0, 0}, 2, "Use 30 or 35"}},
        BatchConfig{32, 4, 4, 2});
}

TEST(Batch, AWrittenConfigSuitsAnyLayout) {
  Config config = read({kTiny}, {"train_micro_batch_size_per_gpu=2", "gradient_accumulation_steps=3"}).config;
  config.batch = resolve_batch(config.batch, 4, {}, {});
  const BatchConfig again = resolve_batch(read({{"config.json", to_json(config)}}).config.batch, 3, {}, {});
  EXPECT_EQ(std::tuple(again.global, again.micro, again.gradient_groups), std::tuple(24, 2, 4));
}

TEST(Batch, IsAssumedOnlyWhenAbsent) {
  Config config = read({kTiny}, {"pipeline.stages=2"}).config;
  int notices = 0;
  for (int round = 0; round < 2; ++round) assume_batch(config, [&](const std::string&) { ++notices; });
  EXPECT_EQ(notices, 1);
  EXPECT_EQ(resolve_batch(config.batch, 3, {}, {}).global, 24);
}

TEST(Resolve, RanksVocabularyAndLength) {
  Config config = read({kTiny}, {"pipeline.stages=4", "model.vocab_multiple=128", "data.train=a"}).config;
  EXPECT_EQ(replica_count(config, 12), 3);
  EXPECT_TRUE(refuses([&] { replica_count(config, 6); }, {"4 or 8 ranks", "pipeline.stages=3"}));
  EXPECT_TRUE(refuses([&] { replica_count(config, 1); }, {"mpirun -np 4", "pipeline.stages=1"}));
  resolve_vocabulary(config.model, 50277);
  EXPECT_EQ(config.model.vocab_size, 50304);
  resolve_vocabulary(config.model, 256);
  EXPECT_EQ(config.model.vocab_size, 50304);
  EXPECT_TRUE(refuses([&] { resolve_vocabulary(config.model, 50305); }, {"50304", "50305"}));
  EXPECT_TRUE(refuses([&] { require_trainable(config); }, {"train_steps"}));
}

TEST(Resolve, TensorAndExpertRanksComeOutOfTheReplicas) {
  const Config config = read({kTiny}, {"pipeline.stages=2", "tensor_parallel.size=2",
                                       "model.moe.num_experts=6", "expert_parallel.size=2"})
                            .config;
  EXPECT_EQ(replica_count(config, 16), 4);
  EXPECT_TRUE(refuses([&] { replica_count(config, 10); }, {"8 or 16 ranks", "--set pipeline.stages=1."}));
  EXPECT_TRUE(refuses([&] { replica_count(config, 1); }, {"stages=1 --set tensor_parallel.size=1."}));
  EXPECT_TRUE(refuses([&] { replica_count(config, 12); }, {"the 3 replicas", "a size of 1 or 3."}));
}

TEST(Resolve, ATensorGroupStaysOnOneNode) {
  const Config config = read({kTiny}, {"tensor_parallel.size=4"}).config;
  const auto place = [&](const std::vector<int64_t>& nodes) {
    require_tensor_groups_on_nodes(config, nodes);
  };
  place({0, 0, 0, 0, 4, 4, 4, 4});
  EXPECT_TRUE(refuses([&] { place({0, 0, 0, 0, 0, 0, 6, 6}); }, {"ranks 4 and 6", "a size of 1 or 2."}));
  EXPECT_TRUE(refuses([&] { place({0, 1, 0, 1, 0, 1, 0, 1}); }, {"ranks 0 and 1", "a size of 1."}));
}

TEST(Batch, GroupsDefaultToTheReplicasThatFreezingCanReach) {
  const auto groups = [](Strings overrides, const std::optional<BatchConfig>& saved = {}) {
    overrides.insert(overrides.begin(), {"pipeline.stages=4", "train_batch_size=16",
                                         "train_micro_batch_size_per_gpu=1", "freeze.alpha=0.5"});
    Config config = read({kTiny}, overrides).config;
    settle_batch(config, 8, saved, {});
    return config.batch.gradient_groups;
  };
  EXPECT_EQ(groups({}), 8);
  EXPECT_EQ(groups({"tensor_parallel.size=2"}), 4);
  EXPECT_EQ(groups({"freeze.min_stages=2"}), 4);
  EXPECT_EQ(groups({"freeze.min_stages=9"}), 2);
  EXPECT_EQ(groups({"train_batch_size=6"}), 4);
  EXPECT_EQ(groups({"freeze.elastic=false"}), 2);
  EXPECT_EQ(groups({"freeze=null", "freeze.layers=1"}), 2);
  EXPECT_EQ(groups({"gradient_groups=3"}), 3);
  EXPECT_EQ(groups({}, BatchConfig{16, 1, 8, 2}), 2);
}

TEST(Changes, SayHowMuchEachMatters) {
  using enum Change::Effect;
  const std::vector<std::tuple<std::string, std::string, Change::Effect>> cases{
      {"gpt2", "model.num_layers=3", Shape},         {"gpt2", "model.max_positions=32", Shape},
      {"llama", "model.max_positions=32", Neutral},  {"llama", "model.seq_length=8", Numerics},
      {"llama", "model.init_std=0.5", Neutral},      {"llama", "model.attention_dropout=0.5", Numerics},
      {"llama", "pipeline.stages=2", Neutral},       {"llama", "seed=1", Numerics},
      {"llama", "tensor_parallel.size=2", Numerics}, {"llama", "freeze.layers=1", Numerics}};
  for (const auto& [type, setting, effect] : cases) {
    const Config before = read({kTiny}, {"model.type=" + type, "model.max_positions=16"}).config;
    const std::vector<Change> found =
        changes(before, read({{"config.json", to_json(before)}}, {setting}).config);
    ASSERT_EQ(found.size(), 1) << setting;
    EXPECT_EQ(found[0].key + '=' + found[0].after, setting);
    EXPECT_EQ(found[0].effect, effect) << setting;
  }
}

TEST(Units, AreWrittenAndReadAsPeopleDo) {
  EXPECT_EQ(format_count(-14067712), "-14,067,712");
  EXPECT_EQ(format_bytes(int64_t{3} << 29), "1.50 GiB");
  EXPECT_EQ(format_duration(185), "3 min 05 s");
  EXPECT_EQ(plural(2, "micro-batch"), "2 micro-batches");
  EXPECT_EQ(parse_bytes("80GB", "size"), 80'000'000'000);
  EXPECT_EQ(parse_bytes("1.5 GiB", "size"), int64_t{3} << 29);
  EXPECT_TRUE(refuses([] { parse_bytes("80 gallons", "--device-memory"); }, {"--device-memory", "80GB"}));
}

}  // namespace
}  // namespace baton::testing
