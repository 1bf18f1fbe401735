#pragma once

// What passes between layers.

#include "support.h"

namespace library_test {

// Keeps as many positions as its longest row has, and says so in the metadata.
Payload trim(const Payload& input) {
  const auto longest = input.tensors[1].max().item<int64_t>();
  return Payload({input.tensors[0].narrow(1, 0, longest), input.tensors[1]},
                 R"({"from": )" + input.metadata + R"(, "longest": )" + std::to_string(longest) + "}");
}

struct Embed : nn::Module {
  nn::Embedding table = register_module("table", nn::Embedding(11, 6));
  std::tuple<Tensor, Tensor, Tensor> forward(const Tensor& ids, const Tensor& lengths) {
    return {table(ids), torch::arange(ids.size(1)).lt(lengths.unsqueeze(1)), table(ids.select(1, 0))};
  }
};

struct Pool : nn::Module {
  nn::Linear mix = register_module("mix", nn::Linear(6, 6));
  baton::Tensors forward(const baton::Tensors& in) {
    return {(mix(in[0]).tanh() * in[1].unsqueeze(2)).sum(1), in[2], in[2].exp()};
  }
};

struct Score : nn::Module {
  nn::Linear scores = register_module("scores", nn::Linear(nn::LinearOptions(6, 11).bias(false)));
  Tensor forward(const Tensor& pooled, const Tensor& skipped, const Tensor& /*unused*/) {
    return scores(pooled + skipped);
  }
};

TEST(Payloads, CarrySeveralTensorsOfChangingShapesAndMetadata) {
  const auto cross_entropy = [](const Payload& output, const Payload& targets) {
    EXPECT_TRUE(output.metadata.starts_with(R"({"from": "é", "longest": )")) << output.metadata;
    return nn::functional::cross_entropy(output.tensor(), targets.tensor());
  };
  const auto labelled = [](const Payload& targets) { return targets.tensor().ge(0).sum().item<int64_t>(); };
  for (const Strings& layout : layouts()) {
    PipelineEngine engine(
        configure(layout),
        {function_layer("trim", trim), module_layer<Embed>("embed"), module_layer<Pool>("pool"),
         module_layer<Score>("score").tied("score.scores.weight", "embed.table.weight")},
        Loss::mean(cross_entropy, labelled));
    Unsplit unsplit;
    const auto embed = unsplit.register_module("embed", std::make_shared<Embed>());
    const auto pool = unsplit.register_module("pool", std::make_shared<Pool>());
    unsplit.start_as(engine);

    torch::manual_seed(2);
    for (const int64_t width : {7, 3, 9}) {
      const Tensor ids = torch::randint(11, {11, width}, torch::kLong);
      const Tensor lengths = torch::randint(1, width + 1, {11}, torch::kLong);
      const Tensor labels = torch::randint(11, {11}, torch::kLong);
      labels.narrow(0, 2, 4).fill_(-100);  // The whole of the second micro-batch, and part of the first.
      const auto [vectors, mask, first] = embed->forward(ids, lengths);
      const Tensor logits = (pool->forward({vectors, mask, first})[0] + first).mm(embed->table->weight.t());
      const Tensor loss = nn::functional::cross_entropy(logits, labels);
      const baton::StepResult result = engine.train_batch(Payload({ids, lengths}, R"("é")"), labels);
      EXPECT_EQ(result.counted_tokens, 7);
      expect_close(torch::tensor(result.loss), loss.detach(), "the loss");
      unsplit.descend(loss);
      unsplit.expect_as(engine);
    }
  }
}

baton::Tensors odd_tensors(const Tensor& x) {
  const Tensor spectrum = torch::fft::fft(x);
  return {
      x.t(),           x.gt(0),  x.sum(), x.narrow(1, 0, 0), x.masked_select(x.gt(0)), x.to(torch::kDouble),
      spectrum.conj(), spectrum, x * 2};
}

// The gradient of `conj` is a conjugate only by a flag, and that of `sgn` is zeros without memory.
Tensor blend(const baton::Tensors& in) {
  return in[0].t() * in[1] * in[8].sgn() + in[5].to(torch::kFloat) +
         (in[2] + in[3].sum() + in[4].sum() + torch::imag(in[6]) + 2 * torch::imag(in[7].conj())) / 10;
}

TEST(Payloads, CarryTensorsOfEveryKindAndOrder) {
  for (const Strings& layout : layouts()) {
    PipelineEngine engine(configure(layout),
                          {module_layer<nn::Linear>("in", 4, 4), function_layer("odd", odd_tensors),
                           function_layer("blend", blend), module_layer<nn::Linear>("out", 4, 2)},
                          squared_error());
    Unsplit unsplit;
    nn::Linear in = unsplit.register_module("in", nn::Linear(4, 4));
    nn::Linear out = unsplit.register_module("out", nn::Linear(4, 2));
    unsplit.start_as(engine);
    torch::manual_seed(9);
    const Tensor x = torch::randn({12, 4});
    const Tensor y = torch::randn({12, 2});
    engine.train_batch(x, y);
    baton::Tensors outputs;
    for (const Tensor& rows : x.chunk(4)) outputs.push_back(out(blend(odd_tensors(in(rows)))));
    unsplit.descend(torch::mse_loss(torch::cat(outputs), y));
    unsplit.expect_as(engine);
  }
}

}  // namespace library_test
