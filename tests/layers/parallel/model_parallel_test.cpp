// Layers that several ranks divide, with threads for the ranks, and mixtures of experts.

#include <ATen/Parallel.h>

#include "layers/gpt.h"
#include "tests/layers/parallel/threads.h"
#include "tests/layers/reference.h"
#include "tests/support/support.h"

namespace baton::testing {
namespace {

using at::Tensor;

// Heads and experts divide evenly among the ranks; the vocabulary and the MLP's width do not.
Config divided(const std::string& name, int tensor, int experts = 1, const MoeConfig& moe = {}) {
  Config config = architecture(name);
  ModelConfig& model = config.model;
  model.num_attention_heads = tensor * (model.num_attention_heads / model.num_kv_heads);
  model.num_kv_heads = tensor;
  model.moe = moe;
  config.tensor_parallel_size = tensor;
  config.expert_parallel_size = experts;
  return config;
}

// Each expert rank has a micro-batch of its own, and of its own size.
std::vector<MicroBatch> batches_of(Config config) {
  std::vector<MicroBatch> batches;
  for (int rank = 0; rank < config.expert_parallel_size; ++rank, ++config.batch.micro) {
    MicroBatch& batch = batches.emplace_back(random_batch(config));
    batch.inputs.tensor().add_(rank).remainder_(config.model.vocab_size);
    batch.auxiliary_weight = 70;
  }
  return batches;
}

void on_each_rank(const Config& config, const std::function<void(const PeerGroups&)>& work) {
  testing::on_each_rank(static_cast<int>(config.tensor_parallel_size),
                        static_cast<int>(config.expert_parallel_size), work);
}

class Divided : public ::testing::TestWithParam<std::shared_ptr<const Kernels>> {
 protected:
  using Edit = std::function<void(Model&)>;

  // Each rank's trace, by expert rank and then by tensor rank.
  static std::vector<std::vector<Trace>> train(
      const Config& config, const std::vector<MicroBatch>& batches, const Edit& edit = [](Model&) {}) {
    std::vector traces(config.expert_parallel_size, std::vector<Trace>(config.tensor_parallel_size));
    on_each_rank(config, [&](const PeerGroups& peers) {
      const auto [tensor, experts] = peers.mp_rank();
      Model model(config, GetParam(), peers);
      edit(model);
      traces[experts.index][tensor.index] = model.train(batches[experts.index]);
    });
    return traces;
  }

  static void expect_autograd(
      const Config& config, const std::vector<MicroBatch>& batches, double tolerance,
      const Edit& edit = [](Model&) {}) {
    Model whole(config, GetParam());
    edit(whole);
    std::vector<Trace> expected;
    expected.reserve(batches.size());
    for (const MicroBatch& batch : batches)
      expected.push_back(reference(config, whole.weights(), batch).trace);

    const auto traces = train(config, batches, edit);
    for (int e = 0; e < std::ssize(traces); ++e) {
      for (int t = 0; t < std::ssize(traces[e]); ++t) {
        SCOPED_TRACE("expert rank " + std::to_string(e) + ", tensor rank " + std::to_string(t));
        const Trace& trace = traces[e][t];
        const ModelParallelRank mp_rank{{t, static_cast<int>(traces[e].size())},
                                        {e, static_cast<int>(traces.size())}};
        if (batches[e].loss_weight != 0) expect_same_passes(trace, expected[e], tolerance);
        expect_same_passes(trace, traces[e][0], 0);

        for (const auto& [name, gradient] : trace.gradients) {
          // An expert's gradient comes from the micro-batches of all of its peers.
          const ParameterSpec& spec = whole.spec_of(name);
          const Tensor sum = expected[e].gradients.at(name).clone();
          for (int other = 0; spec.per_expert && other < std::ssize(traces); ++other) {
            if (other != e) sum.add_(expected[other].gradients.at(name));
          }
          EXPECT_TRUE(close(gradient, shard_of(sum, spec, mp_rank), tolerance)) << name;
          EXPECT_TRUE(spec.split || gradient.equal(traces[e][0].gradients.at(name))) << name;
        }
      }
    }
  }

  static void expect_same_passes(const Trace& actual, const Trace& expected, double tolerance) {
    EXPECT_TRUE(close(actual.loss, expected.loss, tolerance / 10));
    for (const auto part : {&Trace::outputs, &Trace::output_gradients, &Trace::statistics}) {
      ASSERT_EQ((actual.*part).size(), (expected.*part).size());
      for (size_t i = 0; i < (actual.*part).size(); ++i)
        EXPECT_TRUE(close((actual.*part)[i], (expected.*part)[i], tolerance)) << i;
    }
  }
};

INSTANTIATE_TEST_SUITE_P(All, Divided, ::testing::ValuesIn(all_kernels()), [](const auto& test) {
  return test.param->name().substr(0, test.param->name().find(' '));
});

TEST_P(Divided, TensorRanksMatchAutograd) {
  int tensor = 2;
  for (const Architecture& architecture : architectures()) {
    SCOPED_TRACE(architecture.name);
    const Config config = divided(architecture.name, tensor);
    expect_autograd(config, batches_of(config), 2e-5);
    tensor = tensor == 4 ? 2 : tensor + 1;
  }
}

TEST_P(Divided, TheHeadTakesSeveralTilesAndAFrozenMatrix) {
  Config config = divided("neox_dropout", 2);
  config.batch.micro = 15;
  config.model.num_layers = 0;
  const MicroBatch batch = random_batch(config);
  const Trace expected = reference(config, Model(config, GetParam()).weights(), batch).trace;
  on_each_rank(config, [&](const PeerGroups& peers) {
    Model model(config, GetParam(), peers);
    model.parameters.at("embedding.tokens.weight").gradient.reset();
    const Layer& head = *model.layers.back();
    const Tensor x = model.layers.front()->forward(batch.inputs, batch).output.tensor();
    const auto backward = head.backward_input({}, head.forward(x, batch).saved, batch);
    EXPECT_TRUE(close(backward.loss, expected.loss, 1e-6));
    EXPECT_TRUE(close(backward.input_gradient.tensor(), expected.output_gradients.back(), 2e-5));
    const std::string bias = "head.output.bias";
    EXPECT_TRUE(close(model.parameters.at(bias).gradient,
                      shard_of(expected.gradients.at(bias), model.spec_of(bias), peers.mp_rank()), 2e-5));
  });
}

TEST_P(Divided, MixturesMatchAutograd) {
  const MoeConfig tight{.num_experts = 6, .top_k = 3, .capacity_factor = 0.8, .aux_loss_weight = 0.3};
  const MoeConfig switched{.num_experts = 4, .top_k = 1, .interval = 2, .normalize_weights = false};
  for (const Config& config :
       {divided("llama", 1, 1, {.num_experts = 5}), divided("neox_dropout", 1, 1, tight),
        divided("gpt2", 1, 3, tight), divided("post_rms_dropout", 1, 4, switched),
        divided("early_neox", 3, 1, switched), divided("neox_dropout", 2, 2, {.num_experts = 4}),
        divided("gemma", 2, 2, {.num_experts = 4, .intermediate_size = 19, .dense_layers = {0}})}) {
    SCOPED_TRACE(std::to_string(config.tensor_parallel_size) + " x " +
                 std::to_string(config.expert_parallel_size));
    expect_autograd(config, batches_of(config), 2e-5);
  }
}

TEST_P(Divided, MatchAutogradInSixteenBits) {
  for (const auto& [precision, tolerance] : {std::pair{Precision::Fp16, 1e-2}, {Precision::Bf16, 6e-2}}) {
    // Every token takes every expert, so that rounding cannot change the choice.
    Config config =
        divided("neox", precision == Precision::Fp16 ? 2 : 3, 2, {.num_experts = 2, .interval = 2});
    config.precision = precision;
    expect_autograd(config, batches_of(config), tolerance);
  }
}

TEST_P(Divided, TiesGoToTheFirstExpertsAndLeaveARankIdle) {
  const Config config = divided("neox", 1, 2, {.num_experts = 6});
  const auto level = [](Model& model) {
    for (const auto& [name, parameter] : model.parameters) {
      if (name.ends_with("router.weight")) parameter.value.zero_();
    }
  };
  expect_autograd(config, batches_of(config), 2e-5, level);
  const auto traces = train(config, batches_of(config), level);
  const std::string name = "blocks.0.mlp.experts.down.bias";
  EXPECT_TRUE(traces[0][0].gradients.at(name).slice(0, 0, 2).all().item<bool>());
  EXPECT_FALSE(traces[0][0].gradients.at(name)[2].any().item<bool>());
  EXPECT_FALSE(traces[1][0].gradients.at(name).any().item<bool>());
}

TEST_P(Divided, AFillerOnlyServesItsPeers) {
  const Config config = divided("gpt2", 1, 2, {.num_experts = 4});
  auto batches = batches_of(config);
  batches[0].loss_weight = batches[0].auxiliary_weight = 0;
  expect_autograd(config, batches, 2e-5);
}

TEST_P(Divided, EvaluateAndDecodeWithoutDroppingAToken) {
  Config config = divided("llama", 2, 2, {.num_experts = 4, .capacity_factor = 0.1});
  config.batch.micro = 1;
  config.data.isolate_documents = false;
  MicroBatch text = random_batch(config);
  text.training = false;
  const Reference expected = reference(config, Model(config, GetParam()).weights(), text);
  on_each_rank(config, [&](const PeerGroups& peers) {
    const Model model(config, GetParam(), peers);
    EXPECT_TRUE(close(model.evaluate(text).back(), expected.trace.loss, 1e-6));
    std::vector<DecodeState> states(model.layers.size());
    int64_t position = 0;
    for (const int64_t count : {30, 1, 2, 1}) {
      Tensor x = text.inputs.tensor().narrow(1, position, count);
      for (size_t i = 0; i < states.size(); ++i) {
        states[i].position = position;
        x = model.layers[i]->decode(x, states[i]);
      }
      position += count;
      EXPECT_TRUE(close(x, expected.logits[0][position - 1], 2e-5)) << position;
    }
  });
}

TEST_P(Divided, TheWeightPassNeedsNoWeightAndNoPeerAndTrafficIsAsSpecified) {
  for (const Config& config : {divided("gpt2", 4), divided("neox", 2, 2, {.num_experts = 4})}) {
    const MicroBatch batch = random_batch(config);
    on_each_rank(config, [&](const PeerGroups& peers) {
      Model model(config, GetParam(), peers);
      model.before_weight_pass = [&] {
        for (auto& [name, parameter] : model.parameters) parameter.value.reset();
        for (const auto& [sent, traffic] : {std::pair{sent_so_far().tensor, &LayerSpec::tensor_traffic},
                                            {sent_so_far().experts, &LayerSpec::expert_traffic}}) {
          LayerTraffic planned;
          for (const LayerSpec& spec : model.specs) {
            planned.exchanges += (spec.*traffic).exchanges;
            planned.bytes += (spec.*traffic).bytes;
          }
          EXPECT_EQ(sent.exchanges, planned.exchanges);
          EXPECT_NEAR(sent.bytes, planned.bytes,
                      (traffic == &LayerSpec::tensor_traffic ? 0.001 : 0.1) * planned.bytes);
        }
      };
      model.train(batch);
      int64_t exchanges = 0;
      for (const LayerSpec& spec : model.specs)
        exchanges += spec.tensor_traffic.exchanges + spec.expert_traffic.exchanges;
      EXPECT_EQ(sent_so_far().tensor.exchanges + sent_so_far().experts.exchanges, exchanges);
    });
  }
}

TEST(DividedTuned, BitsDoNotDependOnTheThreadCount) {
  // Large enough for ATen to share out each step.
  Config config = divided("neox", 2, 1, {.num_experts = 34});
  config.model.num_layers = 1;
  config.batch.micro = 29;
  const MicroBatch batch = random_batch(config);
  const int usual = at::get_num_threads();
  for (const Precision precision : {Precision::Fp32, Precision::Bf16}) {
    config.precision = precision;
    std::map<int, Trace> traces;
    for (const int threads : {1, 3}) {
      on_each_rank(config, [&](const PeerGroups& peers) {
        at::set_num_threads(threads);
        Trace trace = Model(config, all_kernels().back(), peers).train(batch);
        if (peers.mp_rank().tensor.index == 0) traces[threads] = std::move(trace);
      });
    }
    EXPECT_TRUE(traces[1].loss.equal(traces[3].loss) &&
                traces[1].statistics[0].equal(traces[3].statistics[0]));
    for (const auto& [name, gradient] : traces[1].gradients)
      EXPECT_TRUE(gradient.equal(traces[3].gradients.at(name))) << name;
  }
  at::set_num_threads(usual);
}

TEST(DividedSpecs, CountTheWorkOfOneRankAndOfTheChosenExperts) {
  Config config = divided("llama", 1, 1, {.num_experts = 8});
  config.batch.micro = 64;
  config.model.hidden_size = config.model.intermediate_size = config.model.head_dim = 1024;
  config.model.num_attention_heads = config.model.num_kv_heads = 4;
  for (const auto& [tensor, experts] : {std::pair{1, 1}, {1, 4}, {2, 2}}) {
    config.tensor_parallel_size = tensor;
    config.expert_parallel_size = experts;
    double cost = 0;
    for (const LayerSpec& spec : gpt_specs(config, all_kernels().front())) cost += spec.cost.total();
    const double products = operations_per_token(config.model) * 64 * config.model.seq_length / tensor;
    EXPECT_GT(cost, products);
    EXPECT_LT(cost, 1.05 * products);
  }
}

}  // namespace
}  // namespace baton::testing
