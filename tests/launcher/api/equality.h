#pragma once

// A pipeline's outputs, gradients and updates are the unsplit model's.

#include "support.h"

namespace library_test {

// ColossalAI's test: a Linear for each stage or chunk, the last with one output, which is summed.
void compare_with_unsplit_chain(const Strings& layout, int depth, const std::string& optimizer, double lr) {
  torch::manual_seed(100);
  const Tensor input = torch::randn({1024, 100});
  Layers layers;
  Unsplit unsplit;
  nn::Sequential chain;
  for (int i = 0; i < depth; ++i) {
    const int64_t outputs = i + 1 == depth ? 1 : 100;
    layers.push_back(module_layer<nn::Linear>("linear" + std::to_string(i), 100, outputs));
    chain->push_back(unsplit.register_module(layers.back().name(), nn::Linear(100, outputs)));
  }
  const Strings sizes{"train_batch_size=1024", "train_micro_batch_size_per_gpu=128",
                      "optimizer.type=" + optimizer, "optimizer.params.lr=" + std::to_string(lr)};
  PipelineEngine engine(
      configure(layout + sizes), layers,
      Loss::sum([](const Payload& output, const Payload&) { return output.tensor().sum(); }));
  unsplit.start_as(engine);
  const Named before = all_of(engine);

  const Tensor output = chain->forward(input);
  output.sum().backward();
  expect_close(engine.predict(input).tensor(), output.detach(), "the output");
  expect_close(torch::tensor(engine.train_batch(input).loss), output.sum().detach(), "the summed output");
  if (lr == 1) {
    for (const auto& [name, tensor] : unsplit.members())
      expect_close(before.at(name) - engine.parameter(name), tensor.grad(), "the gradient of " + name);
    return;
  }
  if (optimizer == "SGD") torch::optim::SGD(unsplit.parameters(), lr).step();
  if (optimizer == "Adam") torch::optim::Adam(unsplit.parameters(), lr).step();
  if (optimizer == "RMSprop") torch::optim::RMSprop(unsplit.parameters(), lr).step();
  unsplit.expect_as(engine);
}

TEST(Equality, HoldsForEveryOptimizerUnderEverySchedule) {
  for (const std::string schedule : {"1f1b", "gpipe", "interleaved", "zero_bubble", "zero_bubble_v"}) {
    const int depth = session->ranks() * (schedule == "interleaved" || schedule == "zero_bubble_v" ? 2 : 1);
    for (const std::string recompute : {"never", "always"}) {
      const Strings layout{stages(4), "pipeline.schedule=" + schedule,
                           "activation_checkpointing.mode=" + recompute};
      SCOPED_TRACE(schedule + ", recomputing " + recompute);
      compare_with_unsplit_chain(layout, depth, "SGD", 1);  // Whose step is the gradient.
      for (const std::string optimizer : {"SGD", "Adam", "RMSprop"}) {
        SCOPED_TRACE(optimizer);
        compare_with_unsplit_chain(layout, depth, optimizer, 1e-3);
      }
    }
  }
}

}  // namespace library_test
