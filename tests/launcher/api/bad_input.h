#pragma once

// What all ranks refuse together, after which the program may go on.

#include "support.h"

namespace library_test {

TEST(BadInput, IsRefusedOnEveryRankAndChangesNothing) {
  const auto make = [](const Layers& layers, const Strings& settings = {}) {
    PipelineEngine(configure(settings), layers, squared_error());
  };
  const auto linear = [](const std::string& name) { return module_layer<nn::Linear>(name, 6, 6); };
  expect_refusal([&] { configure({"gradient_cliping=1"}); }, "gradient_clipping");
  expect_refusal([&] { configure({"scheduler.type=WarmupCosineLR"}); }, "train_steps");
  expect_refusal([&] { configure({}).gpt_layers(); }, "\"model\" section");
  expect_refusal([&] { make({}); }, "list of layers is empty");
  expect_refusal([&] { make({linear("a"), linear("a")}); }, "two different layers are named \"a\"");
  expect_refusal([&] { make({linear("../a")}); }, "cannot name a layer");
  expect_refusal([&] { make({linear("a"), linear("b").tied("b.bias", "a.weight")}); },
                 "layer b: it needs a.weight in the shape [6]");
  expect_refusal([&] { make({module_layer<nn::Linear>("negative", -1, 2)}); }, "layer negative: ");
  expect_refusal([&] { make({linear("a")}, {"pipeline.partition=profile"}); }, "output_shape");

  PipelineEngine engine(configure({stages(2)}), noisy_layers(), squared_error());
  const Named before = all_of(engine);
  const Tensor x = torch::ones({12, 6});
  expect_refusal([&] { engine.train_batch(x, x.narrow(0, 0, 5)); }, "tensor 0 of the targets has 5 rows");
  expect_refusal([&] { engine.train_batch(x.narrow(0, 0, 0), x); }, "has no rows");
  expect_refusal([&] { engine.train_batch({}, x); }, "no inputs");
  expect_refusal([&] { engine.parameter("a.wieght"); }, "Did you mean \"a.weight\"?");
  expect_refusal([&] { engine.load("nowhere"); }, "no checkpoint in nowhere");
  if (session->ranks() > 1) {
    expect_refusal([&] { engine.train_batch(x * session->rank(), x); }, "is not rank 0's");
    expect_refusal([&] { make({linear("a" + std::to_string(session->rank()))}); }, "is not rank 0's");
  }
  PipelineEngine(configure({}), {linear("a")}, squared_error()).save("other");
  expect_refusal([&] { engine.load("other"); }, "Missing: b.bias");
  expect_same_bits(all_of(engine), before);
}

TEST(BadInput, InAFactoryOrACountIsNamed) {
  const auto make = [](const std::function<nn::Linear()>& factory) {
    PipelineEngine(configure({}), {module_layer("culprit", factory)}, squared_error());
  };
  expect_refusal([&] { make([]() -> nn::Linear { throw 7; }); }, "layer culprit: an exception of an unknown");
  int calls = 0;  // To describe it, to build it, and for its values.
  const auto tiring = [&] { return nn::Linear(++calls < 3 ? 2 : -1, 2); };
  expect_refusal([&] { make(tiring); }, "layer culprit: ");
  if (session->ranks() > 1) {
    torch::manual_seed(session->rank());
    nn::Linear unseeded(2, 2);
    expect_refusal([&] { make([&] { return unseeded; }); }, "culprit.weight starts with other values");
  }

  PipelineEngine engine(configure({}), noisy_layers(),
                        Loss::mean(squared_error().function, [](const Payload&) -> int64_t { throw 7; }));
  expect_refusal([&] { train_until(engine, 1); }, "the loss cannot count");
}

}  // namespace library_test
