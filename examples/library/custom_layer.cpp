// Puts a module of one's own between the blocks of Baton's GPT: mpirun -np 2 ./custom_layer

#include <baton/baton.h>
#include <torch/torch.h>

#include <cstdio>

// Adds to each position a learned share of the one before it.
struct TokenShift : torch::nn::Module {
  explicit TokenShift(int64_t width) : gate(register_module("gate", torch::nn::Linear(width, width))) {}

  torch::Tensor forward(const torch::Tensor& x) {  // [rows, positions, width]
    const torch::Tensor previous = torch::constant_pad_nd(x, {0, 0, 1, -1});
    return x + gate(x).sigmoid() * previous;
  }

  torch::nn::Linear gate;
};

int main() {
  return baton::run([](baton::Session& session) {
    const baton::Setup setup = session.configure(R"({
      "model": {"num_layers": 2, "hidden_size": 64, "num_attention_heads": 4, "seq_length": 32, "vocab_size": 50},
      "train_batch_size": 16,
      "train_micro_batch_size_per_gpu": 4,
      "optimizer": {"type": "AdamW", "params": {"lr": 0.003}}
    })",
                                                 {"pipeline.stages=" + std::to_string(session.ranks())});

    baton::Layers layers = setup.gpt_layers();  // embedding, blocks.0, blocks.1, head
    layers.insert(layers.begin() + 2,
                  baton::module_layer<TokenShift>("shift", setup.config().model.hidden_size));
    baton::PipelineEngine engine(setup, layers, baton::Loss::of_last_layer());

    torch::manual_seed(0);
    while (engine.step() < 100) {
      // The task: say the token before this one. The first position has none, and does not count.
      const torch::Tensor tokens = torch::randint(50, {16, 32}, torch::kLong);
      const baton::StepResult result =
          engine.train_batch(tokens, torch::constant_pad_nd(tokens, {1, -1}, -1));
      if (session.rank() == 0 && engine.step() % 20 == 0) std::printf("loss %.6f\n", result.loss);
    }
  });
}
