#pragma once

// The same bits on every layout, random draws included.

#include "support.h"

namespace library_test {

TEST(Bits, AreTheSameOnEveryLayoutAndAfterAResume) {
  for (const std::string precision : {"false", "true"}) {
    const Strings common{"optimizer.type=Adam", "bf16.enabled=" + precision};
    PipelineEngine plain(configure(common), noisy_layers(), squared_error());
    EXPECT_FALSE(plain.parameter("a.weight").equal(plain.parameter("b.weight")));
    train_until(plain, 4);
    int64_t step = 0;
    for (const Strings& layout : layouts()) {
      PipelineEngine engine(configure(common + layout + Strings{"checkpoint.keep=2"}), noisy_layers(),
                            squared_error());
      EXPECT_EQ(engine.resume("relay-" + precision), step > 0);
      train_until(engine, ++step);
      engine.save("relay-" + precision);
      if (step == 4) expect_same_bits(all_of(engine), all_of(plain));
    }
    EXPECT_FALSE(std::filesystem::exists("relay-" + precision + "/checkpoints/global_step2"));
  }
  PipelineEngine first(configure({}), noisy_layers(), squared_error());
  const PipelineEngine reseeded(configure({"seed=5"}), noisy_layers(), squared_error());
  EXPECT_FALSE(first.parameter("a.weight").equal(reseeded.parameter("a.weight")));
}

TEST(Bits, RestOnDeterministicAlgorithmsInModulesAndLosses) {
  for (const bool deterministic : {true, false}) {
    const auto check = [=](const Tensor& x) {
      EXPECT_EQ(at::globalContext().deterministicAlgorithms(), deterministic);
      return x;
    };
    const Loss loss =
        Loss::sum([&](const Payload& output, const Payload&) { return check(output.tensor()).sum(); });
    PipelineEngine engine(configure({deterministic ? "deterministic=true" : "deterministic=false"}),
                          {module_layer<nn::Linear>("in", 2, 2), function_layer("forward", check),
                           hooked_layer("backward", check), module_layer<nn::Linear>("out", 2, 2)},
                          loss);
    engine.train_batch(torch::ones({4, 2}), torch::ones({4, 2}));
    EXPECT_FALSE(at::globalContext().deterministicAlgorithms());
  }
}

TEST(Dropout, DiffersByMicroBatchAndStepAndIsOffInEvaluation) {
  std::vector<Tensor> masks;
  const auto note = function_layer("note", [&](const Tensor& x) { return masks.emplace_back(x.eq(0)), x; });
  PipelineEngine engine(
      configure({"train_batch_size=24"}),
      {module_layer<nn::Linear>("in", 2, 64), module_layer<nn::Dropout>("dropout", 0.5), note},
      squared_error());
  for (int step = 0; step < 2; ++step) engine.train_batch(torch::ones({24, 2}), torch::ones({24, 64}));
  EXPECT_GE(masks.size(), 4);
  for (size_t i = 0; i < masks.size(); ++i) {
    for (size_t j = 0; j < i; ++j) EXPECT_FALSE(masks[i].equal(masks[j]));
  }
  EXPECT_TRUE(engine.predict(torch::ones({5, 2})).tensor().ne(0).all().item<bool>());
}

TEST(Bits, AreTheSameWhenABackwardPassDraws) {
  Layers layers = noisy_layers();
  layers.insert(layers.begin() + 1,
                hooked_layer("noise", [](const Tensor& dy) { return dy * torch::rand_like(dy); }));
  PipelineEngine plain(configure({}), layers, squared_error());
  PipelineEngine staged(configure({stages(4), "pipeline.schedule=gpipe"}), layers, squared_error());
  train_until(plain, 2);
  train_until(staged, 2);
  expect_same_bits(all_of(staged), all_of(plain));
}

}  // namespace library_test
