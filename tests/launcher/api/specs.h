#pragma once

// Modules among layers whose backward passes are written out: a GPT's, and a program's own.

#include "support.h"

namespace library_test {

TEST(Gpt, TakesALayerOfTheProgramsOwn) {
  const Named plain = train_gpt(gpt(), std::nullopt, "gpt");
  expect_same_bits(train_gpt(gpt() + Strings{stages(4)}, module_layer<nn::Identity>("nothing")), plain);

  const auto own = module_layer<nn::Linear>("own", 16, 16);
  const Named expected = train_gpt(gpt(), own);
  EXPECT_FALSE(expected.at("embedding.tokens.weight").equal(plain.at("embedding.tokens.weight")));
  for (const Strings& layout : layouts()) expect_same_bits(train_gpt(gpt() + layout, own), expected);
  if (session->ranks() > 1) {
    const Named split = train_gpt(gpt() + Strings{"tensor_parallel.size=2", "zero_optimization.stage=1"}, own);
    for (const auto& [name, value] : expected) expect_close(split.at(name), value, name, 1e-4);
  }

  const baton::Setup tuning = configure({"init_from=gpt", stages(2)});
  Layers layers = tuning.gpt_layers();
  layers.insert(layers.begin() + 1, own);
  Named found = all_of(PipelineEngine(tuning, layers, Loss::of_last_layer()));
  EXPECT_EQ(found.erase("own.weight") + found.erase("own.bias"), 2);
  expect_same_bits(found, plain);

  expect_refusal([&] { PipelineEngine(tuning, noisy_layers(), squared_error()); },
                 "has none of the layers' parameters");
  const baton::Setup other = configure(gpt() + Strings{"model.num_attention_heads=1"});
  expect_refusal([&] { PipelineEngine(other, other.gpt_layers(), Loss::of_last_layer()).load("gpt"); },
                 "model.num_attention_heads from 2 to 1");
}

TEST(Gpt, KeepsItsEndsAtTheEnds) {
  const baton::Setup setup = configure(gpt());
  Layers layers = setup.gpt_layers();
  expect_refusal([&] { PipelineEngine(setup, layers, squared_error()); },
                 "layer head: it gives only its loss");
  layers.push_back(module_layer<nn::Identity>("extra"));
  expect_refusal([&] { PipelineEngine(setup, layers, Loss::of_last_layer()); }, "layer head: ");
  std::ranges::rotate(layers, layers.end() - 1);
  expect_refusal([&] { PipelineEngine(setup, layers, Loss::of_last_layer()); }, "layer embedding: ");
}

// y = w x, with its backward passes written out.
struct Scale : baton::Layer {
  explicit Scale(const baton::Parameter* w) : weight(w) {}
  Forward forward(const Payload& x, const baton::MicroBatch& /*batch*/) const override {
    return {x.tensor() * weight->value, x.tensors};
  }
  Backward backward_input(const Payload& dy, baton::Tensors x,
                          const baton::MicroBatch& /*batch*/) const override {
    return {dy.tensor() * weight->value, {x[0], dy.tensor()}, {}, {}};
  }
  void backward_weight(baton::Tensors pending, const baton::MicroBatch& /*batch*/) const override {
    weight->gradient.add_((pending[0] * pending[1]).sum(0));
  }
  const baton::Parameter* weight;
};

TEST(Specs, MixWithModules) {
  baton::LayerSpec spec;
  spec.name = "scale";
  spec.parameters.emplace_back().name = "scale";
  spec.parameters[0].shape = {3};
  spec.parameters[0].initializer = {baton::Initializer::Kind::Normal, 1};
  spec.build = [](const auto& parameters, const auto&) { return std::make_unique<Scale>(parameters[0]); };
  PipelineEngine engine(configure({stages(2), "pipeline.schedule=zero_bubble"}),
                        {module_layer<nn::Linear>("in", 3, 3), spec}, squared_error());
  Unsplit unsplit;
  const auto in = unsplit.register_module("in", nn::Linear(3, 3));
  const Tensor scale = unsplit.register_parameter("scale", torch::zeros({3}));
  unsplit.start_as(engine);
  torch::manual_seed(7);
  const Tensor x = torch::randn({12, 3});
  engine.train_batch(x, x);
  unsplit.descend(torch::mse_loss(in->forward(x) * scale, x));
  unsplit.expect_as(engine);
}

}  // namespace library_test
