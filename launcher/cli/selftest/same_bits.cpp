#include <fmt/ranges.h>

#include "configs/names.h"
#include "configs/resolve.h"
#include "engine/loader.h"
#include "launcher/cli/selftest/selftest.h"
#include "launcher/cli/summary.h"
#include "launcher/runtime/model_builder.h"
#include "launcher/runtime/sources.h"

namespace baton {
namespace {

constexpr int64_t kTrialSteps = 3;
constexpr int kMostTrialStages = 4;

// Heads of 64 and no attention dropout, so that a GPU takes the path that real models do.
constexpr std::string_view kTrialConfig = R"({
  "model": {"num_layers": 4, "hidden_size": 128, "num_attention_heads": 2, "seq_length": 32, "vocab_size": 256,
            "tie_embeddings": true, "hidden_dropout": 0.1},
  "data": {"train": "synthetic"},
  "train_micro_batch_size_per_gpu": 2,
  "optimizer": {"type": "AdamW", "params": {"lr": 3e-3, "weight_decay": 0.1}},
  "gradient_clipping": 0.5
})";

using Overrides = std::vector<std::string>;

std::vector<Overrides> layouts_for(int ranks) {
  std::vector<Overrides> layouts{{"activation_checkpointing.mode=always"}};
  if (ranks > 1)
    layouts.insert(layouts.end(), {{"zero_optimization.stage=1"}, {"zero_optimization.stage=3"}});
  int deepest = 1;
  for (int stages = 2; stages <= kMostTrialStages; ++stages) {
    if (ranks % stages != 0) continue;
    deepest = stages;
    layouts.push_back({fmt::format("pipeline.stages={}", stages), "zero_optimization.stage=2"});
  }
  layouts.push_back({fmt::format("pipeline.stages={}", deepest), "pipeline.schedule=zero_bubble"});
  return layouts;
}

struct TrialRun {
  std::string layout;
  // Each step's loss and gradient norm, which depend on every weight that the steps before it left.
  std::vector<std::pair<double, double>> steps;
};

TrialRun run_trial(Job& job, const Communicator& ranks, const Device& device, Precision precision,
                   Overrides overrides) {
  const Notify ignore = [](const std::string&) {};
  // A micro-batch to a group, and enough of them to fill a pipeline.
  const int all = job.world().size();
  const int groups = (kMostTrialStages + all - 1) / all * all;
  overrides.push_back(fmt::format("gradient_groups={}", groups));
  overrides.push_back(fmt::format("train_batch_size={}", 2 * groups));
  Config config = Settings::parse(kTrialConfig, "the selftest", overrides).to_config(ignore);
  config.precision = precision;
  settle_batch(config, ranks.size(), std::nullopt, ignore);

  const Corpus corpus = fetch_corpus(job, config, *byte_tokenizer());
  config.train_steps = kTrialSteps;
  const auto engine = build_engine({.config = config, .device = device, .ranks = ranks});
  Loader loader(corpus.train, config, engine->model(), 0);

  TrialRun run{describe_layout(config, engine->model().plan())};
  job.guard([&] {
    for (int64_t step = 0; step < kTrialSteps; ++step) {
      const StepResult result = engine->train_batch(loader.next());
      run.steps.emplace_back(result.loss, result.grad_norm);
    }
    return ExitStatus::Finished;
  });
  job.activity().set_step(0);
  return run;
}

std::string first_difference(const TrialRun& run, const TrialRun& alone) {
  const auto [got, expected] = std::ranges::mismatch(run.steps, alone.steps);  // NaN is unequal too.
  if (got == run.steps.end()) return {};
  return fmt::format("{} gives the loss and gradient norm {} in step {}, but this rank alone gives {}",
                     run.layout, *got, got - run.steps.begin() + 1, *expected);
}

}  // namespace

void test_same_bits(Job& job, const Device& device, Findings& findings) {
  const Communicator& world = job.world();
  for (const Precision precision : {Precision::Fp32, Precision::Bf16}) {
    const std::string check = fmt::format("same bits in {}", name_of(precision));
    if (precision == Precision::Bf16 && world.min(!device.gpu || device.gpu->has_bf16 ? 1 : 0) == 0) {
      findings.skip(check, "a GPU has no bf16");
      continue;
    }
    const TrialRun alone = run_trial(job, Communicator(job.activity()), device, precision, {});
    for (const Overrides& layout : layouts_for(world.size())) {
      const TrialRun run = run_trial(job, world, device, precision, layout);
      findings.add(check, first_difference(run, alone), run.layout);
    }
  }
}

}  // namespace baton
