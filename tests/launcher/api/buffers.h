#pragma once

// Running statistics and other state that a forward pass changes.

#include "support.h"

namespace library_test {

// Its output and its gradient depend on buffers that it changes, in place and by `set_data`. So a
// recomputation and a backward pass must see their own micro-batch's values, while later ones are in flight.
struct Counter : nn::Module {
  Tensor calls = register_buffer("calls", torch::ones({}));
  Tensor size = register_buffer("size", torch::ones({}));
  Tensor forward(const Tensor& x) {
    if (is_training()) {
      calls.add_(1);
      size.set_data(size + x.detach().abs().max());
    }
    return x * calls / size;
  }
};

TEST(Buffers, ChangeOnceAndAreSaved) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"gpipe", "never"}, {"gpipe", "except_last"}, {"1f1b", "always"}};
  for (const auto& [schedule, recompute] : cases) {
    const baton::Setup setup =
        configure({stages(4), "pipeline.schedule=" + schedule, "activation_checkpointing.mode=" + recompute});
    const Layers layers{module_layer<nn::Linear>("in", nn::LinearOptions(5, 4).bias(false)),
                        module_layer<nn::BatchNorm1d>("norm", 4), module_layer<Counter>("counter"),
                        module_layer<nn::Linear>("out", 4, 2)};
    PipelineEngine engine(setup, layers, squared_error());
    Unsplit unsplit;
    nn::Sequential model(unsplit.register_module("in", nn::Linear(nn::LinearOptions(5, 4).bias(false))),
                         unsplit.register_module("norm", nn::BatchNorm1d(4)),
                         unsplit.register_module("counter", std::make_shared<Counter>()),
                         unsplit.register_module("out", nn::Linear(4, 2)));
    unsplit.start_as(engine);

    torch::manual_seed(3);
    const Tensor x = torch::randn({12, 5});
    const Tensor y = torch::randn({12, 2});
    for (int step = 0; step < 2; ++step) {
      engine.train_batch(x, y);
      unsplit.zero_grad();
      for (int i = 0; i < 4; ++i)
        (torch::mse_loss(model->forward(x.chunk(4)[i]), y.chunk(4)[i]) / 4).backward();
      torch::optim::SGD(unsplit.parameters(), 0.1).step();
    }
    unsplit.expect_as(engine);
    EXPECT_EQ(engine.parameter("norm.num_batches_tracked").item<float>(), 8);

    engine.save("buffers-" + recompute);
    PipelineEngine restored(configure({stages(2)}), layers, squared_error());
    restored.load("buffers-" + recompute);
    model->eval();
    expect_close(restored.predict(x).tensor(), model->forward(x).detach(), "the output in evaluation");
    expect_same_bits(all_of(restored), all_of(engine));
  }
}

}  // namespace library_test
