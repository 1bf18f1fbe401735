// Fits a small MLP to a function, with one pipeline stage on each rank: mpirun -np 2 ./mlp

#include <baton/baton.h>
#include <torch/torch.h>

#include <cstdio>

int main() {
  return baton::run([](baton::Session& session) {
    const baton::Setup setup = session.configure(R"({
      "train_batch_size": 64,
      "train_micro_batch_size_per_gpu": 16,
      "optimizer": {"type": "Adam", "params": {"lr": 0.01}}
    })",
                                                 {"pipeline.stages=" + std::to_string(session.ranks())});

    const baton::Layers layers{baton::module_layer<torch::nn::Linear>("input", 4, 64),
                               baton::module_layer<torch::nn::GELU>("gelu"),
                               baton::module_layer<torch::nn::Linear>("hidden", 64, 64),
                               baton::function_layer("tanh", [](const torch::Tensor& x) { return x.tanh(); }),
                               baton::module_layer<torch::nn::Linear>("output", 64, 1)};
    const auto loss = baton::Loss::mean([](const torch::Tensor& output, const torch::Tensor& target) {
      return torch::mse_loss(output, target);
    });
    baton::PipelineEngine engine(setup, layers, loss);

    const auto truth = [](const torch::Tensor& x) { return x.sin().sum(1, /*keepdim=*/true); };
    torch::manual_seed(0);  // Every rank passes the same batches.
    while (engine.step() < 200) {
      const torch::Tensor x = torch::randn({64, 4});
      const baton::StepResult result = engine.train_batch(x, truth(x));
      if (session.rank() == 0 && engine.step() % 50 == 0) std::printf("loss %.6f\n", result.loss);
    }

    engine.save("runs/mlp");
    baton::PipelineEngine restored(setup, layers, loss);
    restored.load("runs/mlp");
    const torch::Tensor x = torch::randn({1000, 4});
    const double held_out = restored.eval_batch(x, truth(x));
    if (session.rank() == 0) std::printf("held-out loss %.6f\n", held_out);
  });
}
