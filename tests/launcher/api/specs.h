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
    const Named split =
        train_gpt(gpt() + Strings{"tensor_parallel.size=2", "zero_optimization.stage=1"}, own);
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

// y = x * constant + offset. Each tensor rank adds only its own term to the offset's gradient.
struct Affine : baton::Layer {
  Affine(std::vector<const baton::Parameter*> own, baton::GroupRank rank)
      : parameters(std::move(own)), place(rank) {}
  Forward forward(const Payload& x, const baton::MicroBatch& /*batch*/) const override {
    EXPECT_EQ(parameters[0]->value.scalar_type(), torch::kBFloat16);
    return {x.tensor() * parameters[0]->value + parameters[1]->value, {}};
  }
  Backward backward_input(const Payload& dy, baton::Tensors /*saved*/,
                          const baton::MicroBatch& /*batch*/) const override {
    return {dy.tensor() * parameters[0]->value, dy.tensors, {}, {}};
  }
  void backward_weight(baton::Tensors dy, const baton::MicroBatch& /*batch*/) const override {
    EXPECT_FALSE(parameters[0]->gradient.defined());
    const auto [begin, end] = place.of(dy[0].size(0));
    parameters[1]->gradient.add_(dy[0].slice(0, begin, end).sum(0));
  }
  std::vector<const baton::Parameter*> parameters;
  baton::GroupRank place;
};

TEST(Specs, MayHoldConstantsAndSumAGradientOverTensorRanks) {
  constexpr int64_t kWidth = 9000;  // Enough for ZeRO to cut.
  baton::LayerSpec spec;
  spec.name = "affine";
  for (const char* name : {"constant", "offset"}) {
    baton::ParameterSpec& parameter = spec.parameters.emplace_back();
    parameter.name = name;
    parameter.shape = {kWidth};
    parameter.initializer = {baton::Initializer::Kind::Normal, 1};
  }
  spec.parameters[0].role = baton::Role::Frozen;
  spec.parameters[0].storage = baton::Precision::Bf16;
  spec.parameters[1].sums_over_tensor_ranks = true;
  spec.build = [](const auto& parameters, const baton::PeerGroups& peers) {
    return std::make_unique<Affine>(parameters, peers.tensor.place());
  };

  torch::manual_seed(7);
  const Tensor x = torch::randn({12, kWidth});
  const std::string tensor_size = session->ranks() > 1 ? "tensor_parallel.size=2" : "tensor_parallel.size=1";
  for (const std::string zero : {"0", "3"}) {
    const baton::Setup setup =
        configure({tensor_size, "zero_optimization.stage=" + zero, "optimizer.params.lr=1000"});
    PipelineEngine engine(setup, {spec}, squared_error());
    const Tensor constant = engine.parameter("constant");
    const Tensor offset = engine.parameter("offset");
    engine.train_batch(x, x);
    const Tensor gradient = (x * constant + offset - x).sum(0) * 2 / x.numel();
    expect_close(engine.parameter("offset"), offset - 1000 * gradient, "offset");

    engine.save("constants-" + zero);
    EXPECT_EQ(std::ranges::count_if(
                  std::filesystem::directory_iterator("constants-" + zero + "/checkpoints/global_step1"),
                  [](const auto& file) { return file.path().extension() == ".safetensors"; }),
              1);
    PipelineEngine resumed(configure({}), {spec}, squared_error());
    resumed.load("constants-" + zero);
    expect_same_bits(all_of(resumed), all_of(engine));
  }
}

}  // namespace library_test
