#include "engine/run/corrections.h"

#include <array>

#include "base/units.h"

namespace baton {
namespace {

constexpr const char* kRate = "optimizer.params.lr";
constexpr const char* kPeak = "scheduler.params.warmup_max_lr";

Correction validation_is_left_out(const Resumption& run) {
  if (run.former_data_fingerprint.empty() || run.former_data_fingerprint != run.saved.data_fingerprint)
    return {};
  return {"the validation files that lie among the training files are no longer trained on"};
}

Correction examples_are_whole(const Resumption& run) {
  if (!run.has_examples) return {};
  return {fmt::format("a prompt and its completion are tokenized as one text{}",
                      run.config.data.packing == Packing::Stream
                          ? ""
                          : ", and examples are packed whole, each seeing only itself"),
          {"data.packing", "data.overlong", "data.add_bos"}};
}

Correction rate_suits_fine_tuning(const Resumption& run) {
  const double before = run.earlier.optimizer.lr;
  const double now = run.config.optimizer.lr;
  if (run.config.init_from.empty() || run.states(kRate) || run.states(kPeak) || before == now) return {};
  return {fmt::format("the default learning rate with init_from is {}, where it was {}", now, before),
          {kRate, kPeak}};
}

Correction stated_rate_is_the_peak(const Resumption& run) {
  const SchedulerConfig& before = run.earlier.scheduler;
  if (before.type != SchedulerType::WarmupDecay || run.config.scheduler.type != before.type ||
      !run.states(kRate) || run.states(kPeak) || before.warmup_max_lr != 1e-3 ||
      run.config.optimizer.lr == before.warmup_max_lr)
    return {};
  return {
      fmt::format("WarmupDecayLR peaks at {}, which is {}, and not at 0.001", kRate, run.config.optimizer.lr),
      {kRate, kPeak}};
}

Correction warmup_fits_the_run(const Resumption& run) {
  const SchedulerConfig& before = run.earlier.scheduler;
  const SchedulerConfig& now = run.config.scheduler;
  if (before.type != now.type || now.type == SchedulerType::Constant || now.type == SchedulerType::Annealing)
    return {};
  const bool is_cycle = now.type == SchedulerType::OneCycle;
  const char* key = is_cycle ? "scheduler.params.cycle_first_step_size" : "scheduler.params.warmup_num_steps";
  const auto steps = is_cycle ? &SchedulerConfig::cycle_first_step_size : &SchedulerConfig::warmup_num_steps;
  if (run.states(key) || now.*steps >= before.*steps) return {};
  return {fmt::format("the default warm-up of this run is {}, where it was {}", plural(now.*steps, "step"),
                      before.*steps),
          {key, "scheduler.params.cycle_second_step_size"}};
}

Correction lamb_follows_deepspeed(const Resumption& run) {
  const OptimizerConfig& optimizer = run.config.optimizer;
  if (optimizer.type != OptimizerType::Lamb || !optimizer.bias_correction) return {};
  return {"Lamb corrects the size of its step for the bias of its averages, as DeepSpeed does"};
}

Correction auxiliary_loss_follows_its_source(const Resumption& run) {
  constexpr const char* kKey = "model.moe.aux_loss_weight";
  const double before = run.earlier.model.moe.aux_loss_weight;
  const double now = run.config.model.moe.aux_loss_weight;
  if (run.config.model.moe.num_experts <= 1 || run.states(kKey) || before == now) return {};
  return {
      fmt::format("the experts' auxiliary loss has the weight {}, as in the tool that this model or config "
                  "comes from, where it had {}",
                  now, before),
      {kKey}};
}

Correction epochs_count_samples(const Resumption& run) {
  const RunState& state = run.saved.state;
  if (run.current.blend_json.empty() || run.config.train_epochs == 0 || run.earlier.train_epochs == 0 ||
      state.samples_consumed == state.step * run.earlier.batch.global)
    return {};
  return {fmt::format(
      "train_epochs now counts the samples taken at each batch size, so the run ends after step {}",
      run.current.run_length)};
}

Correction ids_are_not_bytes(const Resumption& run) {
  if (run.saved.tokenizer_fingerprint == run.current.tokenizer_fingerprint) return {};
  return {"the data is token ids, so checkpoints carry only a tokenizer that the config names",
          {"data.tokenizer", "data.merges_file"}};
}

struct Rule {
  int format;  // The first whose runs follow it.
  Correction (*check)(const Resumption& run);
};

constexpr std::array kRules{
    Rule{2, examples_are_whole},
    Rule{2, validation_is_left_out},
    Rule{2, rate_suits_fine_tuning},
    Rule{2, stated_rate_is_the_peak},
    Rule{2, warmup_fits_the_run},
    Rule{2, lamb_follows_deepspeed},
    Rule{2, auxiliary_loss_follows_its_source},
    Rule{2, epochs_count_samples},
    Rule{2, ids_are_not_bytes},
};

}  // namespace

std::vector<Correction> corrections(const Resumption& run) {
  std::vector<Correction> found;
  for (const Rule& rule : kRules) {
    if (run.saved.format >= rule.format) continue;
    if (Correction correction = rule.check(run); !correction.text.empty())
      found.push_back(std::move(correction));
  }
  return found;
}

}  // namespace baton
