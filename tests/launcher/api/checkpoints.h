#pragma once

// Saving and loading.

#include <fstream>

#include "support.h"

namespace library_test {

TEST(Checkpoints, OutliveDamageAndAnEarlierRun) {
  PipelineEngine engine(configure({stages(2)}), noisy_layers(), squared_error());
  for (int step = 1; step <= 3; ++step) {
    train_until(engine, step);
    engine.save("kept");
    engine.save("kept");
  }
  if (session->rank() == 0) std::ofstream("kept/checkpoints/global_step3/a.safetensors") << "damage";
  engine.load("kept");
  EXPECT_EQ(engine.step(), 2);
  expect_refusal([&] { engine.load("kept/checkpoints/global_step3"); }, "truncated");
  engine.load("kept/checkpoints/global_step1");
  EXPECT_EQ(engine.step(), 1);

  PipelineEngine afresh(configure({"seed=9"}), noisy_layers(), squared_error());
  train_until(afresh, 1);
  afresh.save("kept");
  engine.load("kept");
  expect_same_bits(all_of(engine), all_of(afresh));
  EXPECT_TRUE(std::filesystem::exists("kept/checkpoints/rewound-to-global_step1/global_step2/manifest.json"));
}

TEST(Checkpoints, AreWrittenAgainAfterAnotherEngineTookTheirPlace) {
  PipelineEngine first(configure({}), noisy_layers(), squared_error());
  PipelineEngine second(configure({"seed=9"}), noisy_layers(), squared_error());
  for (PipelineEngine* engine : {&first, &second, &first}) engine->save("contested");
  second.load("contested");
  expect_same_bits(all_of(second), all_of(first));
}

int64_t count_checkpoints(const std::string& folder) {
  return std::ranges::count_if(
      std::filesystem::directory_iterator(folder + "/checkpoints"),
      [](const auto& entry) { return entry.path().filename().string().starts_with("global_step"); });
}

void save_each_step(PipelineEngine& engine, int64_t first, int64_t last, const std::string& folder) {
  for (int64_t step = first; step <= last; ++step) {
    train_until(engine, step);
    engine.save(folder);
  }
}

TEST(Checkpoints, OfAnotherModelAreNeverPruned) {
  PipelineEngine first(configure({}), noisy_layers(), squared_error());
  save_each_step(first, 1, 2, "shared");
  const baton::Setup other = configure({"seed=9", "checkpoint.keep=1"});
  PipelineEngine second(other, noisy_layers(), squared_error());
  save_each_step(second, 3, 4, "shared");
  PipelineEngine resumed(other, noisy_layers(), squared_error());
  resumed.resume("shared");
  save_each_step(resumed, 5, 5, "shared");
  EXPECT_EQ(count_checkpoints("shared"), 3);
  resumed.load("shared/checkpoints/global_step2");
  expect_same_bits(all_of(resumed), all_of(first));
}

TEST(Checkpoints, AreAllKeptByAProgramThatDoesNotRepeatIt) {
  PipelineEngine first(configure({"checkpoint.keep=0"}), noisy_layers(), squared_error());
  save_each_step(first, 1, 3, "all");
  PipelineEngine resumed(configure({}), noisy_layers(), squared_error());
  resumed.resume("all");
  save_each_step(resumed, 4, 5, "all");
  EXPECT_EQ(count_checkpoints("all"), 5);
}

TEST(Checkpoints, FallDueByStepsOrByTheClock) {
  PipelineEngine counted(configure({"checkpoint.interval=2"}), noisy_layers(), squared_error());
  PipelineEngine timed(configure({"checkpoint.interval_minutes=1e-9"}), noisy_layers(), squared_error());
  for (int step = 1; step <= 3; ++step) {
    for (PipelineEngine* engine : {&counted, &timed}) train_until(*engine, step);
    EXPECT_EQ(counted.save_if_due("counted"), step == 2);
    EXPECT_TRUE(timed.save_if_due("timed"));
  }
  EXPECT_EQ(count_checkpoints("timed"), 3);
}

TEST(Checkpoints, OfARunFromOtherWeightsAreNotResumed) {
  train_gpt(gpt(), std::nullopt, "base");
  train_gpt(gpt() + Strings{"seed=9"}, std::nullopt, "other-base");
  train_gpt({"init_from=base"}, std::nullopt, "from-base");
  const baton::Setup same = configure({"init_from=base/checkpoints/global_step2"});
  EXPECT_TRUE(PipelineEngine(same, same.gpt_layers(), Loss::of_last_layer()).resume("from-base"));
  const baton::Setup other = configure({"init_from=other-base"});
  PipelineEngine engine(other, other.gpt_layers(), Loss::of_last_layer());
  expect_refusal([&] { engine.resume("from-base"); }, "started from the weights of base");
}

TEST(Checkpoints, OfAnAdapterLoadOnlyOntoItsBase) {
  const Named base = train_gpt(gpt(), std::nullopt, "frozen");
  const Strings lora{"lora.r=2", "lora.base_dtype=nf4", "zero_optimization.stage=3"};
  const Named trained = train_gpt(lora + Strings{"init_from=frozen"}, std::nullopt, "adapter");
  const std::string matrix = "blocks.1.mlp.down.weight";
  expect_close(trained.at(matrix), base.at(matrix), matrix, 0.16);  // Half of the widest gap between levels.
  EXPECT_GT(trained.at("blocks.1.mlp.down.lora_B").abs().max().item<double>(), 0);

  const baton::Setup same = configure(lora + Strings{"init_from=frozen"});
  PipelineEngine loaded(same, same.gpt_layers(), Loss::of_last_layer());
  loaded.load("adapter");
  expect_same_bits(all_of(loaded), trained);
  const baton::Setup other = configure(gpt() + lora);
  expect_refusal([&] { PipelineEngine(other, other.gpt_layers(), Loss::of_last_layer()).load("adapter"); },
                 "another base model");
}

TEST(Checkpoints, OfAnExtendedRunKeepItsDefaultWarmUp) {
  const Strings warming{R"(scheduler={"type": "WarmupLR", "params": {"warmup_max_lr": 0.1}})"};
  PipelineEngine first(configure(warming + Strings{"train_steps=20"}), noisy_layers(), squared_error());
  save_each_step(first, 3, 3, "warmed");

  const Strings longer = warming + Strings{"train_steps=100"};
  PipelineEngine extended(configure(longer), noisy_layers(), squared_error());
  EXPECT_EQ(extended.config().scheduler.warmup_num_steps, 10);
  EXPECT_TRUE(extended.resume("warmed"));
  EXPECT_EQ(extended.config().scheduler.warmup_num_steps, 2);
  for (PipelineEngine* engine : {&first, &extended}) train_until(*engine, 5);
  expect_same_bits(all_of(extended), all_of(first));

  PipelineEngine stated(configure(longer + Strings{"scheduler.params.warmup_num_steps=10"}), noisy_layers(),
                        squared_error());
  EXPECT_TRUE(stated.resume("warmed"));
  EXPECT_EQ(stated.config().scheduler.warmup_num_steps, 10);
}

}  // namespace library_test
