#pragma once

// Batches that do not divide into their micro-batches.

#include "support.h"

namespace library_test {

nn::Sequential hidden_part() {
  nn::Linear frozen(8, 8);
  frozen->weight.requires_grad_(false);
  return nn::Sequential(nn::ReLU(nn::ReLUOptions().inplace(true)), frozen,
                        nn::LayerNorm(std::vector<int64_t>{8}));
}

TEST(Batches, LoseNoRowAndAreWeightedRightly) {
  for (const Strings& layout : layouts()) {
    const auto twice = module_layer<nn::Linear>("twice", 8, 8);
    PipelineEngine engine(configure(layout),
                          {module_layer<nn::Linear>("in", 5, 8), twice, module_layer("hidden", hidden_part),
                           twice, module_layer<nn::Linear>("out", 8, 2)},
                          squared_error());
    Unsplit unsplit;
    const auto shared = unsplit.register_module("twice", nn::Linear(8, 8));
    const auto in = unsplit.register_module("in", nn::Linear(5, 8));
    const auto hidden = unsplit.register_module("hidden", hidden_part());
    const auto out = unsplit.register_module("out", nn::Linear(8, 2));
    const auto model = [&](const Tensor& x) {
      return out->forward(shared->forward(hidden->forward(shared->forward(in->forward(x)))));
    };
    unsplit.start_as(engine);
    const Tensor frozen = engine.parameter("hidden.1.weight");

    torch::manual_seed(1);
    for (const int64_t rows : {12, 10, 1, 17, 4}) {
      const Tensor x = torch::randn({rows, 5});
      const Tensor y = torch::randn({rows, 2});
      const Tensor loss = torch::mse_loss(model(x), y);
      expect_close(engine.predict(x).tensor(), model(x).detach(), "the prediction");
      expect_close(torch::tensor(engine.eval_batch(x, y)), loss.detach(), "the evaluated loss");
      expect_close(torch::tensor(engine.train_batch(x, y).loss), loss.detach(), "the loss");
      unsplit.descend(loss);
      unsplit.expect_as(engine);
    }
    EXPECT_TRUE(engine.parameter("hidden.1.weight").equal(frozen));
  }
}

TEST(Batches, NeedNotDivideInTheConfig) {
  const std::vector<std::pair<std::string, std::vector<int64_t>>> cases{
      {R"({"train_batch_size": 10, "train_micro_batch_size_per_gpu": 4})", {4, 4, 2}},
      {R"({"train_batch_size": 10, "gradient_accumulation_steps": 4})", {3, 3, 3, 1}},
      {R"({"gradient_accumulation_steps": 4})", {3, 3, 3, 1}}};
  for (const auto& [json, expected] : cases) {
    std::vector<int64_t> seen;
    Layers layers{module_layer<nn::Linear>("in", 2, 2)};
    for (const std::string name : {"a", "b", "c"}) layers.push_back(module_layer<nn::Identity>(name));
    const auto loss = Loss::mean([](const Tensor& x, const Tensor&) { return x.mean(); },
                                 [&](const Payload& targets) {
                                   if (seen.size() < expected.size())
                                     seen.push_back(targets.tensor().size(0));
                                   return targets.tensor().size(0);
                                 });
    PipelineEngine(session->configure(json, {stages(4)}), layers, loss)
        .train_batch(torch::ones({10, 2}), torch::ones({10}));
    EXPECT_EQ(seen, expected) << json;
  }
}

TEST(Batches, AreCutInEvaluationAsInTrainingIfTheConfigOnlyCountsThem) {
  std::vector<int64_t> seen;
  const auto note = function_layer("note", [&](const Tensor& x) { return seen.push_back(x.size(0)), x; });
  PipelineEngine engine(session->configure(R"({"gradient_accumulation_steps": 2})"), {note}, squared_error());
  const Tensor x = torch::arange(10.0 * session->ranks()).unsqueeze(1);
  EXPECT_TRUE(engine.predict(x).tensor().equal(x));
  EXPECT_EQ(engine.eval_batch(x, x + 2), 4);
  EXPECT_EQ(seen, std::vector<int64_t>(4, 5));
}

struct FirstOfTwo : nn::Module {
  nn::Linear linear = register_module("linear", nn::Linear(3, 3));
  baton::Tensors forward(Tensor& x, Tensor& y) { return {linear(x), y}; }
};

TEST(Batches, AreWeightedRightlyWhenAModuleGivesItsOwnLoss) {
  const auto summed = [](const Tensor& x, const Tensor& y) { return (x - y).square().sum(); };
  const auto in = module_layer("in", [] { return std::make_shared<FirstOfTwo>(); });
  PipelineEngine engine(configure({stages(2)}), {in, function_layer("loss", summed)},
                        Loss::of_last_layer([](const Payload& targets) { return targets.tensor().numel(); }));
  Unsplit unsplit;
  const auto reference = unsplit.register_module("in", std::make_shared<FirstOfTwo>());
  unsplit.start_as(engine);
  torch::manual_seed(8);
  const Tensor x = torch::randn({10, 3});
  const Tensor y = torch::randn({10, 3});
  const Tensor loss = torch::mse_loss(reference->linear(x), y);
  expect_close(torch::tensor(engine.eval_batch(Payload(baton::Tensors{x, y}), y)), loss.detach(),
               "the evaluated loss");
  engine.train_batch(Payload(baton::Tensors{x, y}), y);
  unsplit.descend(loss);
  unsplit.expect_as(engine);
}

}  // namespace library_test
