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

}  // namespace library_test
