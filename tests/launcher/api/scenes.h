#pragma once

// Whole jobs, which test_library.py judges by their status, their messages and their files.

#include <cstdio>
#include <thread>

#include "support.h"

namespace library_test {

// A layer with its passes written out, wrongly.
struct Careless : baton::Layer {
  explicit Careless(bool loses) : loses_output(loses) {}
  Forward forward(const Payload& x, const baton::MicroBatch& /*batch*/) const override {
    return {loses_output ? Payload() : x, {}};
  }
  Backward backward_input(const Payload& dy, baton::Tensors /*saved*/,
                          const baton::MicroBatch& /*batch*/) const override {
    return {dy.tensor().t(), {}, {}, {}};
  }
  void backward_weight(baton::Tensors /*pending*/, const baton::MicroBatch& /*batch*/) const override {}
  bool loses_output;
};

baton::LazyLayer culprit_of(const std::string& mishap) {
  if (mishap.starts_with("spec-")) {
    baton::LayerSpec spec;
    spec.name = "culprit";
    spec.build = [mishap](const auto&, const auto&) {
      return mishap == "spec-builds-nothing" ? nullptr
                                             : std::make_unique<Careless>(mishap == "spec-returns-nothing");
    };
    return spec;
  }
  if (mishap == "throws-backward")
    return hooked_layer("culprit", [](const Tensor&) -> Tensor { throw std::runtime_error("no luck"); });
  if (mishap == "factory-changes") {
    const auto calls = std::make_shared<int>(0);
    return module_layer("culprit", [calls] { return nn::Linear(2, ++*calls); });
  }
  return function_layer("culprit", [mishap](const Tensor& x) -> Tensor {
    if (mishap == "throws") throw std::runtime_error("no luck");
    if (mishap == "throws-an-int") throw 7;
    if (mishap == "returns-nothing") return {};
    if (mishap == "is-not-deterministic") return x.put(torch::zeros(1, torch::kLong), torch::ones(1));
    return mishap == "breaks-the-gpt" ? x.narrow(2, 0, 3) : x;
  });
}

// Goes back once to an earlier checkpoint, while a second engine asks for the same folder.
void train_with_monitors() {
  const baton::Setup setup =
      configure({stages(2), "output_dir=watched", "csv_monitor.enabled=true", "wall_clock_breakdown=true"});
  PipelineEngine engine(setup, noisy_layers(), squared_error());
  train_until(engine, 2);
  engine.save("watched");
  train_until(engine, 4);
  engine.load("watched");
  const Tensor x = torch::ones({10, 6});
  const double loss = engine.train_batch(x, x).loss;
  const double evaluated =
      engine.eval_batch(x.narrow(0, 0, 2), x.narrow(0, 0, 2)) * 2 + engine.eval_batch(x, -x) * 10;
  if (session->rank() == 0) std::printf("losses %.17g %.17g\n", loss, evaluated / 12);

  PipelineEngine second(setup, noisy_layers(), squared_error());
  expect_refusal([&] { train_until(second, 1); }, "in use");
  if (session->rank() == 0) std::printf("the second engine is at step %d\n", static_cast<int>(second.step()));
}

void act_out(const std::string& mishap) {
  using namespace std::chrono_literals;
  const bool is_last = session->rank() + 1 == session->ranks();
  if (mishap == "monitors") return train_with_monitors();
  if (mishap == "changes-its-weights") {
    PipelineEngine(configure({}),
                   {module_layer<nn::Embedding>("culprit", nn::EmbeddingOptions(3, 2).max_norm(0.1))},
                   squared_error())
        .train_batch(torch::ones({12}, torch::kLong), torch::ones({12, 2}));
  }
  const baton::LazyLayer culprit = culprit_of(mishap);
  if (mishap == "breaks-the-gpt") train_gpt(gpt() + Strings{stages(2)}, culprit);

  const auto loss =
      Loss::mean([&](const Tensor& x, const Tensor&) { return mishap == "loss-is-a-vector" ? x : x.mean(); });
  const bool is_slow = mishap == "hangs" || mishap == "thinks";
  PipelineEngine engine(configure({stages(2), "output_dir=unused", is_slow ? "timeout_seconds=2" : "seed=1"}),
                        {module_layer<nn::Linear>("in", 2, 2), culprit}, loss);
  if (mishap == "thinks") std::this_thread::sleep_for(3s);
  if (mishap == "hangs" && is_last) std::this_thread::sleep_for(60s);
  if (mishap == "leaves" && is_last) return;
  if (mishap == "program-throws" && is_last) throw std::runtime_error("my own fault");
  try {
    engine.train_batch(torch::ones({12, 2}), torch::ones({12, 2}));
  } catch (const std::exception&) {  // Which must not keep the other ranks waiting.
    std::this_thread::sleep_for(60s);
  }
}

}  // namespace library_test
