#include "engine/run/resume_guard.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/units.h"
#include "configs/changes.h"
#include "configs/names.h"
#include "data/tokenizers/fit.h"
#include "engine/run/corrections.h"

namespace baton {
namespace {

std::string list_changes(const Config& earlier, const Config& config, Change::Effect effect,
                         const std::set<std::string>& left_out = {}) {
  std::vector<std::string> items;
  for (const Change& change : changes(earlier, config)) {
    if (change.effect == effect && !left_out.contains(change.key))
      items.push_back(fmt::format("{} from {} to {}", change.key, change.before, change.after));
  }
  return fmt::to_string(fmt::join(items, ", "));
}

std::string how_to_take_weights(const RunName& run) {
  return fmt::format("To start a new run from these weights, set init_from to \"{}\" and {}.", run.folder,
                     run.to_start_anew);
}

bool has_other_data(const Resumption& run) {
  // Format 1 tokenized examples by other rules, so only their names can show that they are the same.
  if (run.saved.format == 1 && run.has_examples &&
      std::ranges::count(changes(run.earlier, run.config), "data.train", &Change::key) == 0)
    return false;
  const std::string& saved = run.saved.data_fingerprint;
  return saved != run.current.data_fingerprint &&
         (run.former_data_fingerprint.empty() || saved != run.former_data_fingerprint);
}

void require_same_data(const Resumption& run) {
  // For data that is all ids, format 1 stored a tokenizer that nobody may have named.
  const bool is_unknown =
      run.saved.tokenizer_fingerprint == kNoTokenizer || (run.saved.format == 1 && !run.has_text);
  if (!is_unknown && run.saved.tokenizer_fingerprint != run.current.tokenizer_fingerprint) {
    const std::string& name = run.earlier.data.tokenizer;
    throw InputError(
        "the run in {} used another tokenizer, so its weights would not fit these tokens. Restore "
        "data.tokenizer{}, or {}.",
        run.name().folder, name.empty() ? "" : fmt::format(" to \"{}\"", name), run.name().to_start_anew);
  }
  if (has_other_data(run) && !run.config.checkpoint.allow_data_change) {
    throw InputError(
        "the run in {} was trained on other data. To go on with it on this data, set "
        "checkpoint.allow_data_change to true. {}",
        run.name().folder, how_to_take_weights(run.name()));
  }
}

void require_optimizer_state(const Config& earlier, const Config& config, const RunName& run) {
  const std::vector<std::string> stored_state = earlier.optimizer.state_names();
  // A run with Muon keeps one state for its matrices and another for the rest, so it suits only Muon.
  const auto is_muon = [](const Config& c) { return c.optimizer.type == OptimizerType::Muon; };
  for (const std::string& state : config.optimizer.state_names()) {
    if (is_muon(earlier) == is_muon(config) && std::ranges::count(stored_state, state) > 0) continue;
    throw InputError(
        "optimizer: this {} needs the state \"{}\", which the run in {} did not keep for all of its weights. "
        "{}",
        name_of(config.optimizer.type), state, run.folder, how_to_take_weights(run));
  }
}

bool has_other_length(const Resumption& run) {
  if (run.saved.run_length > 0) return run.saved.run_length != run.current.run_length;
  return run.earlier.train_steps != run.config.train_steps ||
         run.earlier.train_epochs != run.config.train_epochs ||
         (run.config.train_epochs > 0 && run.earlier.batch.global != run.config.batch.global);
}

// The steps of a decay that the run has already taken at another rate.
int64_t missed_decay_steps(const Resumption& run) {
  const auto start = [](const SchedulerConfig& s, int64_t run_length) {
    const bool decays = s.type == SchedulerType::WarmupStableDecay && s.decay_num_steps > 0;
    return decays ? s.length_in(run_length) - s.decay_num_steps : INT64_MAX;
  };
  const int64_t now = start(run.config.scheduler, run.current.run_length);
  if (now == start(run.earlier.scheduler, run.saved.run_length)) return 0;
  return std::max<int64_t>(run.saved.state.updates - now, 0);
}

}  // namespace

void keep_derived_sizes(Config& config, const Config& earlier, const Manifest& saved, const States& states,
                        const Notify& notify) {
  const Config derived = config;
  ModelConfig& model = config.model;
  if (!states("model.vocab_size")) model.vocab_size = earlier.model.vocab_size;
  if (model.moe.num_experts > 1) {
    if (!states("model.intermediate_size")) model.intermediate_size = earlier.model.intermediate_size;
    if (!states("model.mlp_bias")) model.mlp_bias = earlier.model.mlp_bias;
  }
  if (saved.format == 1 && (model.intermediate_size != derived.model.intermediate_size ||
                            model.mlp_bias != derived.model.mlp_bias)) {
    notify(
        "a new run of this config would have experts of another shape; this run keeps the ones that it has");
  }
}

void require_same_model(const Config& earlier, const Config& config, bool branches) {
  const std::string differences = list_changes(earlier, config, Change::Effect::Shape);
  if (differences.empty()) return;
  const RunName run(config, branches);
  throw InputError(
      "{} holds the run of another model: this config changes {}. Restore that to resume it, or {}.",
      run.folder, differences, run.to_start_anew);
}

void check_resume(const Resumption& run, const Notify& notify) {
  require_same_data(run);
  require_optimizer_state(run.earlier, run.config, run.name());

  const bool is_finished = run.current.run_length > 0 && run.saved.state.step >= run.current.run_length;
  std::set<std::string> explained;
  for (const Correction& correction : corrections(run)) {
    if (!is_finished) notify("corrected since this run's checkpoint: " + correction.text);
    explained.insert(correction.keys.begin(), correction.keys.end());
  }
  if (has_other_data(run)) {
    notify(
        "the training data has changed; each source that the run has used goes on where it left off, and any "
        "other starts at its first sample");
  }
  const std::string numerics = list_changes(run.earlier, run.config, Change::Effect::Numerics, explained);
  if (!numerics.empty()) notify("changed since the checkpoint, with an effect on the results: " + numerics);
  if (run.config.scheduler.follows_run_length() && has_other_length(run) && !is_finished)
    notify(fmt::format("the learning rate now decays over the run's new length of {} steps",
                       run.current.run_length));
  if (const int64_t missed = missed_decay_steps(run); missed > 0 && !is_finished) {
    notify(fmt::format(
        "the decay begins {} before this checkpoint, so the learning rate jumps into it. For a whole "
        "decay, make the run that much longer",
        plural(missed, "step")));
  }
  for (const auto& [key, value] : run.current.environment) {
    const auto before = run.saved.environment.find(key);
    if (before == run.saved.environment.end() || before->second == value) continue;
    notify(fmt::format("{} changed from {} to {}, so the bits may now differ by rounding", key,
                       before->second, value));
  }
  if (const std::string list = list_changes(run.earlier, run.config, Change::Effect::Neutral); !list.empty())
    notify("changed since the checkpoint: " + list);
}

}  // namespace baton
