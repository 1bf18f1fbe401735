#pragma once

// Who holds a module's values, and in which dtype.

#include "support.h"

namespace library_test {

TEST(Modules, AreKeptOnlyWhereTheyRun) {
  std::vector<std::weak_ptr<nn::LinearImpl>> made;
  Layers layers;
  for (const std::string name : {"a", "b", "c", "d"}) {
    layers.push_back(module_layer(name, [&] {
      nn::Linear linear(3, 3);
      made.push_back(linear.ptr());
      return linear;
    }));
  }
  const PipelineEngine engine(configure({stages(4)}), layers, squared_error());
  EXPECT_EQ(std::ranges::count_if(made, [](const auto& module) { return !module.expired(); }),
            4 / session->ranks());
}

TEST(Modules, ThatTheProgramHoldsGiveTheirValuesAndKeepThem) {
  for (const std::string bf16 : {"false", "true"}) {
    torch::manual_seed(5);
    nn::Linear whole(6, 6);
    nn::Linear part(6, 6);
    const baton::Tensors before{whole->weight.detach().clone(), part->weight.detach().clone()};
    PipelineEngine engine(configure({"pipeline.schedule=gpipe", stages(2), "bf16.enabled=" + bf16}),
                          {module_layer("whole", [&] { return whole; }),
                           module_layer("around", [&] { return nn::Sequential(part, nn::Tanh()); })},
                          squared_error());
    EXPECT_TRUE(engine.parameter("whole.weight").equal(before[0]));
    EXPECT_TRUE(engine.parameter("around.0.weight").equal(before[1]));
    torch::manual_seed(6);
    const Tensor x = torch::randn({12, 6});
    engine.train_batch(x, x);
    EXPECT_TRUE(whole->weight.equal(before[0]));
    EXPECT_TRUE(part->weight.equal(before[1]));

    torch::mse_loss(part(whole(x)).tanh(), x).backward();
    expect_close(before[0] - engine.parameter("whole.weight"), 0.1 * whole->weight.grad(), "the step",
                 bf16 == "true" ? 0.03 : 1e-4);
  }
}

// AdamW's rate is 0, so only what Muon takes moves.
TEST(Modules, BetweenTheFirstAndTheLastHaveTheirMatricesUpdatedByMuon) {
  for (const Strings& layout : layouts()) {
    PipelineEngine engine(configure(layout + Strings{"optimizer.type=Muon", "optimizer.params.adam_lr=0"}),
                          noisy_layers(), squared_error());
    const Named before = all_of(engine);
    train_until(engine, 1);
    for (const auto& [name, value] : all_of(engine))
      EXPECT_EQ(value.equal(before.at(name)), name != "b.weight") << name;
  }
}

TEST(Modules, ThatHaveATensorInCommonShareIt) {
  for (const Strings& layout : layouts()) {
    torch::manual_seed(10);
    Unsplit unsplit;
    nn::Linear shared = unsplit.register_module("a", nn::Linear(4, 4));
    const auto same = [&] { return shared; };
    PipelineEngine engine(configure(layout),
                          {module_layer("a", same), module_layer<nn::Tanh>("tanh"), module_layer("b", same),
                           module_layer("c", same).tied("c.weight", "b.weight")},
                          squared_error());
    EXPECT_EQ(engine.parameter_names().size(), 2);
    const Tensor x = torch::randn({12, 4});
    engine.train_batch(x, x);
    unsplit.descend(torch::mse_loss(shared(shared(shared(x).tanh())), x));
    unsplit.expect_as(engine);
  }
}

// Two gradients have the same sum in either order, but three do not.
TEST(Modules, ThatShareATensorThreeWaysHaveTheSameBitsOnEveryLayout) {
  const auto trained = [](const Strings& layout) {
    const auto tied = [](const std::string& name) {
      return module_layer<nn::Linear>(name, 6, 6).tied(name + ".weight", "a.weight");
    };
    PipelineEngine engine(
        configure(layout),
        {module_layer<nn::Linear>("a", 6, 6), module_layer<nn::Tanh>("tanh"), tied("b"), tied("c")},
        squared_error());
    train_until(engine, 20);
    return all_of(engine);
  };
  const Named expected = trained({stages(1)});
  for (const Strings& layout : layouts()) expect_same_bits(trained(layout), expected);
}

TEST(Casts, ChangeTheDtypeButNeverTheDevice) {
  Layers layers = noisy_layers();
  layers.push_back(module_layer<nn::BatchNorm1d>("norm", 6));
  PipelineEngine engine(
      configure({stages(2), "device=cpu", "optimizer.type=Adam", "optimizer.params.lr=0.001"}), layers,
      squared_error());
  train_until(engine, 1);
  const Tensor x = torch::randn({7, 6});
  for (const auto dtype : {torch::kBFloat16, torch::kHalf, torch::kFloat}) {
    const Named before = all_of(engine);
    const Tensor expected = engine.predict(x).tensor().to(torch::kFloat);
    engine.to(dtype);
    expect_same_bits(all_of(engine), before);
    const Tensor output = engine.predict(x).tensor();
    EXPECT_EQ(output.scalar_type(), dtype);
    expect_close(output.to(torch::kFloat), expected, "the output", 0.03);
    const baton::StepResult result =
        engine.train_batch(x.repeat({3, 1}).narrow(0, 0, 12), torch::zeros({12, 6}));
    EXPECT_EQ(engine.parameter("a.weight").equal(before.at("a.weight")), result.skipped);
    EXPECT_TRUE(!result.skipped || dtype == torch::kHalf);
  }
  engine.to(torch::kCPU);
  expect_refusal([&] { engine.to(torch::kCUDA); }, "cannot move from cpu to cuda");
  expect_refusal([&] { engine.to(torch::kDouble); }, "not in Double");
}

}  // namespace library_test
