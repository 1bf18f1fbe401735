// The library against unsplit LibTorch models. It is one file because <torch/torch.h> is slow to compile.
// Every rank runs every test, so none may return early: EXPECT, never ASSERT. With the name of a mishap as
// its argument, the program acts that out instead.

#include <baton/baton.h>
#include <gtest/gtest.h>
#include <mpi.h>
#include <torch/torch.h>

#include <fstream>
#include <thread>

namespace {

namespace nn = torch::nn;
using baton::function_layer;
using baton::Layers;
using baton::Loss;
using baton::module_layer;
using baton::Payload;
using baton::PipelineEngine;
using torch::Tensor;
using Words = std::vector<std::string>;
using Named = std::map<std::string, Tensor>;

baton::Session* session = nullptr;

Words operator+(Words a, const Words& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

baton::Setup configure(const Words& overrides) {
  return session->configure(
      R"({"train_batch_size": 12, "train_micro_batch_size_per_gpu": 3, "gradient_groups": 4,
    "optimizer": {"type": "SGD", "params": {"lr": 0.1}}, "gradient_clipping": 0, "threads": 1,
    "timeout_seconds": 120})",
      overrides);
}

std::string stages(int most) { return "pipeline.stages=" + std::to_string(std::min(most, session->ranks())); }

// For models of at least four layers.
std::vector<Words> layouts() {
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

// ColossalAI's test: a Linear for each stage or chunk, the last with one output, which is summed.
void compare_with_unsplit_chain(const Words& layout, int depth, const std::string& optimizer, double lr) {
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
  const Words sizes{"train_batch_size=1024", "train_micro_batch_size_per_gpu=128",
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
      const Words layout{stages(4), "pipeline.schedule=" + schedule,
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

nn::Sequential hidden_part() {
  nn::Linear frozen(8, 8);
  frozen->weight.requires_grad_(false);
  return nn::Sequential(nn::ReLU(nn::ReLUOptions().inplace(true)), frozen,
                        nn::LayerNorm(std::vector<int64_t>{8}));
}

TEST(Batches, LoseNoRowAndAreWeightedRightly) {
  for (const Words& layout : layouts()) {
    const auto twice = module_layer<nn::Linear>("twice", 8, 8);
    PipelineEngine engine(configure(layout),
                          {module_layer<nn::Linear>("in", 5, 8), twice, module_layer("hidden", hidden_part),
                           twice, module_layer<nn::Linear>("out", 8, 2)},
                          squared_error());
    Unsplit unsplit;
    const auto shared = unsplit.register_module("twice", nn::Linear(8, 8));
    const auto in = unsplit.register_module("in", nn::Linear(5, 8));
    const auto hidden = unsplit.register_module("hidden", hidden_part());
    const auto out = unsplit.register_module("out", nn::Linear(8, 2));
    const auto model = [&](const Tensor& x) {
      return out->forward(shared->forward(hidden->forward(shared->forward(in->forward(x)))));
    };
    unsplit.start_as(engine);
    const Tensor frozen = engine.parameter("hidden.1.weight");

    torch::manual_seed(1);
    for (const int64_t rows : {12, 10, 1, 17, 4}) {
      const Tensor x = torch::randn({rows, 5});
      const Tensor y = torch::randn({rows, 2});
      const Tensor loss = torch::mse_loss(model(x), y);
      expect_close(engine.predict(x).tensor(), model(x).detach(), "the prediction");
      expect_close(torch::tensor(engine.eval_batch(x, y)), loss.detach(), "the evaluated loss");
      expect_close(torch::tensor(engine.train_batch(x, y).loss), loss.detach(), "the loss");
      unsplit.descend(loss);
      unsplit.expect_as(engine);
    }
    EXPECT_TRUE(engine.parameter("hidden.1.weight").equal(frozen));
  }
}

TEST(Batches, NeedNotDivideInTheConfig) {
  const std::vector<std::pair<std::string, std::vector<int64_t>>> cases{
      {R"({"train_batch_size": 10, "train_micro_batch_size_per_gpu": 4})", {4, 4, 2}},
      {R"({"train_batch_size": 10, "gradient_accumulation_steps": 4})", {3, 3, 3, 1}},
      {R"({"gradient_accumulation_steps": 4})", {3, 3, 3, 1}}};
  for (const auto& [json, expected] : cases) {
    std::vector<int64_t> seen;
    Layers layers{module_layer<nn::Linear>("in", 2, 2)};
    for (const std::string name : {"a", "b", "c"}) layers.push_back(module_layer<nn::Identity>(name));
    const auto loss = Loss::mean([](const Tensor& x, const Tensor&) { return x.mean(); },
                                 [&](const Payload& targets) {
                                   if (seen.size() < expected.size())
                                     seen.push_back(targets.tensor().size(0));
                                   return targets.tensor().size(0);
                                 });
    PipelineEngine(session->configure(json, {stages(4)}), layers, loss)
        .train_batch(torch::ones({10, 2}), torch::ones({10}));
    EXPECT_EQ(seen, expected) << json;
  }
}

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
  for (const Words& layout : layouts()) {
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

// Its output depends on a buffer that it changes, so a recomputation must see the value of the first time.
struct Counter : nn::Module {
  Tensor calls = register_buffer("calls", torch::ones({}));
  Tensor forward(const Tensor& x) { return x * (is_training() ? calls.add_(1) : calls).sqrt(); }
};

TEST(Buffers, ChangeOnceAndAreSaved) {
  for (const std::string recompute : {"never", "always"}) {
    const baton::Setup setup = configure({stages(4), "activation_checkpointing.mode=" + recompute});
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

TEST(Bits, AreTheSameOnEveryLayoutAndAfterAResume) {
  for (const std::string precision : {"false", "true"}) {
    const Words common{"optimizer.type=Adam", "bf16.enabled=" + precision};
    PipelineEngine plain(configure(common), noisy_layers(), squared_error());
    EXPECT_FALSE(plain.parameter("a.weight").equal(plain.parameter("b.weight")));
    train_until(plain, 4);
    int64_t step = 0;
    for (const Words& layout : layouts()) {
      PipelineEngine engine(configure(common + layout + Words{"checkpoint.keep=2"}), noisy_layers(),
                            squared_error());
      EXPECT_EQ(engine.resume("relay-" + precision), step > 0);
      train_until(engine, ++step);
      engine.save("relay-" + precision);
      if (step == 4) expect_same_bits(all_of(engine), all_of(plain));
    }
    EXPECT_FALSE(std::filesystem::exists("relay-" + precision + "/checkpoints/global_step2"));
  }
  PipelineEngine first(configure({}), noisy_layers(), squared_error());
  const PipelineEngine reseeded(configure({"seed=5"}), noisy_layers(), squared_error());
  EXPECT_FALSE(first.parameter("a.weight").equal(reseeded.parameter("a.weight")));
}

TEST(Dropout, DiffersByMicroBatchAndStepAndIsOffInEvaluation) {
  std::vector<Tensor> masks;
  const auto note = function_layer("note", [&](const Tensor& x) { return masks.emplace_back(x.eq(0)), x; });
  PipelineEngine engine(
      configure({"train_batch_size=24"}),
      {module_layer<nn::Linear>("in", 2, 64), module_layer<nn::Dropout>("dropout", 0.5), note},
      squared_error());
  for (int step = 0; step < 2; ++step) engine.train_batch(torch::ones({24, 2}), torch::ones({24, 64}));
  EXPECT_GE(masks.size(), 4);
  for (size_t i = 0; i < masks.size(); ++i) {
    for (size_t j = 0; j < i; ++j) EXPECT_FALSE(masks[i].equal(masks[j]));
  }
  EXPECT_TRUE(engine.predict(torch::ones({5, 2})).tensor().ne(0).all().item<bool>());
}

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
  torch::manual_seed(5);
  nn::Linear own(3, 3);
  const Tensor weight = own->weight.detach().clone();
  PipelineEngine engine(configure({}), {module_layer("own", [&] { return own; })}, squared_error());
  EXPECT_TRUE(engine.parameter("own.weight").equal(weight));
  engine.train_batch(torch::ones({12, 3}), torch::ones({12, 3}));
  EXPECT_FALSE(engine.parameter("own.weight").equal(weight));
  EXPECT_TRUE(own->weight.equal(weight));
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

Words gpt() {
  return {R"(model={"num_layers": 2, "hidden_size": 16, "num_attention_heads": 2, "seq_length": 8,
                    "vocab_size": 20, "tie_embeddings": true, "hidden_dropout": 0.1})"};
}

Named train_gpt(const Words& settings, const std::optional<baton::LazyLayer>& extra,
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

TEST(Gpt, TakesALayerOfTheProgramsOwn) {
  const Named plain = train_gpt(gpt(), std::nullopt, "gpt");
  expect_same_bits(train_gpt(gpt() + Words{stages(4)}, module_layer<nn::Identity>("nothing")), plain);

  const auto own = module_layer<nn::Linear>("own", 16, 16);
  const Named expected = train_gpt(gpt(), own);
  EXPECT_FALSE(expected.at("embedding.tokens.weight").equal(plain.at("embedding.tokens.weight")));
  for (const Words& layout : layouts()) expect_same_bits(train_gpt(gpt() + layout, own), expected);
  if (session->ranks() > 1) {
    const Named split = train_gpt(gpt() + Words{"tensor_parallel.size=2", "zero_optimization.stage=1"}, own);
    for (const auto& [name, value] : expected) expect_close(split.at(name), value, name, 1e-4);
  }

  const baton::Setup tuning = configure({"init_from=gpt", stages(2)});
  Layers layers = tuning.gpt_layers();
  layers.insert(layers.begin() + 1, own);
  Named found = all_of(PipelineEngine(tuning, layers, Loss::of_last_layer()));
  EXPECT_EQ(found.erase("own.weight") + found.erase("own.bias"), 2);
  expect_same_bits(found, plain);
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
  Tensor decode(const Tensor& x, baton::DecodeState& /*state*/) const override { return x * weight->value; }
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

TEST(BadInput, IsRefusedOnEveryRankAndChangesNothing) {
  const auto make = [](const Layers& layers, const Words& settings = {}) {
    PipelineEngine(configure(settings), layers, squared_error());
  };
  const auto linear = [](const std::string& name) { return module_layer<nn::Linear>(name, 6, 6); };
  expect_refusal([&] { configure({"gradient_cliping=1"}); }, "gradient_clipping");
  expect_refusal([&] { configure({"scheduler.type=WarmupCosineLR"}); }, "train_steps");
  expect_refusal([&] { configure({}).gpt_layers(); }, "\"model\" section");
  expect_refusal([&] { make({}); }, "list of layers is empty");
  expect_refusal([&] { make({linear("a"), linear("a")}); }, "two different layers are named \"a\"");
  expect_refusal([&] { make({linear("../a")}); }, "cannot name a layer");
  expect_refusal([&] { make({linear("a"), linear("b").tied("b.bias", "a.weight")}); },
                 "layer b: it needs a.weight in the shape [6]");
  expect_refusal([&] { make({module_layer<nn::Linear>("negative", -1, 2)}); }, "layer negative: ");
  expect_refusal([&] { make({linear("a")}, {"pipeline.partition=profile"}); }, "output_shape");

  PipelineEngine engine(configure({stages(2)}), noisy_layers(), squared_error());
  const Named before = all_of(engine);
  const Tensor x = torch::ones({12, 6});
  expect_refusal([&] { engine.train_batch(x, x.narrow(0, 0, 5)); }, "tensor 0 of the targets has 5 rows");
  expect_refusal([&] { engine.train_batch(x.narrow(0, 0, 0), x); }, "has no rows");
  expect_refusal([&] { engine.train_batch({}, x); }, "no inputs");
  expect_refusal([&] { engine.parameter("a.wieght"); }, "Did you mean \"a.weight\"?");
  expect_refusal([&] { engine.load("nowhere"); }, "no checkpoint in nowhere");
  if (session->ranks() > 1) {
    expect_refusal([&] { engine.train_batch(x * session->rank(), x); }, "is not rank 0's");
    expect_refusal([&] { make({linear("a" + std::to_string(session->rank()))}); }, "is not rank 0's");
  }
  PipelineEngine(configure({}), {linear("a")}, squared_error()).save("other");
  expect_refusal([&] { engine.load("other"); }, "Missing: b.bias");
  expect_same_bits(all_of(engine), before);
}

TEST(Checkpoints, OutliveDamageAndAnEarlierRun) {
  PipelineEngine engine(configure({stages(2)}), noisy_layers(), squared_error());
  for (int step = 1; step <= 3; ++step) {
    train_until(engine, step);
    engine.save("kept");
    engine.save("kept");
  }
  if (session->rank() == 0) std::ofstream("kept/checkpoints/global_step3/a.safetensors") << "damage";
  engine.load("kept");
  EXPECT_EQ(engine.step(), 2);
  expect_refusal([&] { engine.load("kept/checkpoints/global_step3"); }, "truncated");
  engine.load("kept/checkpoints/global_step1");
  EXPECT_EQ(engine.step(), 1);

  PipelineEngine afresh(configure({"seed=9"}), noisy_layers(), squared_error());
  train_until(afresh, 1);
  afresh.save("kept");
  engine.load("kept");
  expect_same_bits(all_of(engine), all_of(afresh));
  EXPECT_TRUE(std::filesystem::exists("kept/checkpoints/rewound-to-global_step1/global_step2/manifest.json"));
}

void act_out(const std::string& mishap) {
  using namespace std::chrono_literals;
  const bool is_last = session->rank() + 1 == session->ranks();
  const auto culprit = function_layer("culprit", [&](const Tensor& x) -> Tensor {
    if (mishap == "throws") throw std::runtime_error("no luck");
    if (mishap == "throws-an-int") throw 7;
    if (mishap == "returns-nothing") return {};
    return mishap == "breaks-the-gpt" ? x.narrow(2, 0, 3) : x;
  });
  if (mishap == "breaks-the-gpt") train_gpt(gpt() + Words{stages(2)}, culprit);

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

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const std::string mishap = argc > 1 ? argv[1] : "";
  const bool owns_mpi = mishap.starts_with("own-mpi");
  int level = MPI_THREAD_SINGLE;
  if (owns_mpi)
    MPI_Init_thread(&argc, &argv, mishap == "own-mpi" ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);

  int failed = 0;
  const auto work = [&](baton::Session& own) {
    session = &own;
    if (!mishap.empty()) return act_out(mishap);
    failed = RUN_ALL_TESTS();
  };
  int status = baton::run(work);
  if (owns_mpi) {
    status += baton::run(work);
    MPI_Finalize();
  }
  return status != 0 ? status : failed;
}
