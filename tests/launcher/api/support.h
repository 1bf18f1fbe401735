#pragma once

// What the subjects share. Every rank runs every test, so none may return early: EXPECT, never ASSERT.

#include <baton/baton.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

namespace library_test {

namespace nn = torch::nn;
using baton::function_layer;
using baton::Layers;
using baton::Loss;
using baton::module_layer;
using baton::Payload;
using baton::PipelineEngine;
using torch::Tensor;
using Strings = std::vector<std::string>;
using Named = std::map<std::string, Tensor>;

baton::Session* session = nullptr;

Strings operator+(Strings a, const Strings& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

baton::Setup configure(const Strings& overrides) {
  return session->configure(
      R"({"train_batch_size": 12, "train_micro_batch_size_per_gpu": 3, "gradient_groups": 4,
    "optimizer": {"type": "SGD", "params": {"lr": 0.1}}, "gradient_clipping": 0, "threads": 1,
    "timeout_seconds": 120})",
      overrides);
}

std::string stages(int most) { return "pipeline.stages=" + std::to_string(std::min(most, session->ranks())); }

// For models of at least four layers.
std::vector<Strings> layouts() {
  return {{stages(4), "pipeline.partition=uniform", "transport=mpi_strict"},
          {stages(1), "zero_optimization.stage=3"},
          {stages(2), "pipeline.schedule=zero_bubble_v", "activation_checkpointing.mode=always"},
          {stages(2), "pipeline.schedule=gpipe", "zero_optimization.stage=2",
           "activation_checkpointing.mode=except_last", "activation_checkpointing.interval=2"}};
}

Named all_of(const PipelineEngine& engine) {
  Named values;
  for (const std::string& name : engine.parameter_names()) values[name] = engine.parameter(name);
  return values;
}

// Within `tolerance` of the reference's largest magnitude.
void expect_close(const Tensor& found, const Tensor& reference, const std::string& what,
                  double tolerance = 1e-5) {
  EXPECT_EQ(found.sizes(), reference.sizes()) << what;
  EXPECT_LE((found - reference).abs().max().item<double>(), tolerance * reference.abs().max().item<double>())
      << what;
}

void expect_same_bits(const Named& found, const Named& expected) {
  EXPECT_EQ(found.size(), expected.size());
  for (const auto& [name, value] : expected) EXPECT_TRUE(found.at(name).equal(value)) << name;
}

void expect_refusal(const std::function<void()>& action, const std::string& part) {
  std::string message = "nothing was thrown";
  try {
    action();
  } catch (const std::runtime_error& error) {
    message = error.what();
  }
  EXPECT_NE(message.find(part), std::string::npos) << message;
  EXPECT_EQ(message.find("frame #"), std::string::npos) << message;
}

// Holds a reference's modules under the names of the layers.
struct Unsplit : nn::Module {
  Named members() const {
    Named found;
    for (const auto& item : named_parameters()) found[item.key()] = item.value();
    for (const auto& item : named_buffers()) found[item.key()] = item.value();
    return found;
  }
  void start_as(const PipelineEngine& engine) const {
    for (const auto& [name, tensor] : members()) tensor.detach().copy_(engine.parameter(name));
  }
  void descend(const Tensor& loss) {
    zero_grad();
    loss.backward();
    torch::optim::SGD(parameters(), 0.1).step();
  }
  void expect_as(const PipelineEngine& engine) const {
    for (const auto& [name, tensor] : members()) expect_close(engine.parameter(name), tensor.detach(), name);
  }
};

Loss squared_error() {
  return Loss::mean(
      [](const Tensor& output, const Tensor& target) { return torch::mse_loss(output, target); });
}

Layers noisy_layers() {
  return {module_layer<nn::Linear>("a", 6, 6), module_layer<nn::Dropout>("dropout", 0.5),
          module_layer<nn::Linear>("b", 6, 6), module_layer<nn::Dropout>("again", 0.5),
          module_layer<nn::Linear>("c", 6, 6)};
}

// Also shows that the program's own generator is left alone: else the ranks' batches would differ.
void train_until(PipelineEngine& engine, int64_t last) {
  torch::manual_seed(4);
  for (int64_t step = 0; step < last; ++step) {
    const Tensor x = torch::randn({11, 6});
    if (step >= engine.step()) engine.train_batch(x, x.flip(1));
  }
}

Strings gpt() {
  return {R"(model={"num_layers": 2, "hidden_size": 16, "num_attention_heads": 2, "seq_length": 8,
                    "vocab_size": 20, "tie_embeddings": true, "hidden_dropout": 0.1})"};
}

Named train_gpt(const Strings& settings, const std::optional<baton::LazyLayer>& extra,
                const std::string& folder = "") {
  const baton::Setup setup = configure(settings);
  Layers layers = setup.gpt_layers();
  if (extra) layers.insert(layers.begin() + 2, *extra);
  PipelineEngine engine(setup, layers, Loss::of_last_layer());
  torch::manual_seed(6);
  const Tensor tokens = torch::randint(20, {10, 8}, torch::kLong);
  for (int step = 0; step < 2; ++step) engine.train_batch(tokens, tokens.roll(-1, 1));
  expect_refusal([&] { engine.train_batch(tokens, tokens + 20); }, "model.vocab_size is 20");
  expect_refusal([&] { engine.eval_batch(tokens.narrow(1, 0, 4), tokens); }, "of shape [rows, 8]");
  if (!folder.empty()) engine.save(folder);
  return all_of(engine);
}

// Passes a tensor on, and its gradient through `backward_hook`.
std::function<Tensor(const Tensor&)> backward_hook;
struct Hooked : torch::autograd::Function<Hooked> {
  using Context = torch::autograd::AutogradContext;
  static Tensor forward(Context* /*context*/, const Tensor& x) { return x.clone(); }
  static baton::Tensors backward(Context* /*context*/, const baton::Tensors& dy) {
    return {backward_hook(dy[0])};
  }
};
baton::LazyLayer hooked_layer(const std::string& name, std::function<Tensor(const Tensor&)> hook) {
  backward_hook = std::move(hook);
  return function_layer(name, [](const Tensor& x) { return Hooked::apply(x); });
}

}  // namespace library_test
