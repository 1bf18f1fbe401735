#include "engine/run/resume_guard.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "configs/changes.h"
#include "configs/names.h"

namespace baton {
namespace {

std::string list_changes(const Config& earlier, const Config& config, Change::Effect effect) {
  std::vector<std::string> items;
  for (const Change& change : changes(earlier, config)) {
    if (change.effect != effect) continue;
    // A URL's password and query are often secrets.
    const bool has_url = (change.before + change.after).find("://") != std::string::npos;
    items.push_back(has_url ? change.key
                            : fmt::format("{} from {} to {}", change.key, change.before, change.after));
  }
  return fmt::to_string(fmt::join(items, ", "));
}

std::string how_to_branch(const Config& config) {
  return fmt::format(
      "To start a new run from these weights, set init_from to \"{}\" and choose another output_dir.",
      config.output_dir);
}

void check_data(const Manifest& saved, const Config& config, const Manifest& current, const Notify& notify) {
  if (saved.tokenizer_fingerprint != current.tokenizer_fingerprint) {
    throw InputError(
        "the run in {} used another tokenizer, so its weights would not fit these tokens. Restore "
        "data.tokenizer, or choose another output_dir.",
        config.output_dir);
  }
  if (saved.data_fingerprint == current.data_fingerprint) return;
  if (!config.checkpoint.allow_data_change) {
    throw InputError(
        "the run in {} was trained on other data. To go on with it on this data, set "
        "checkpoint.allow_data_change to true. {}",
        config.output_dir, how_to_branch(config));
  }
  notify(fmt::format("the training data has changed; going on from sample {} of the new data",
                     saved.state.samples_consumed));
}

}  // namespace

bool is_same_model(const Config& earlier, const Config& config) {
  return list_changes(earlier, config, Change::Effect::Shape).empty();
}

void require_same_model(const Config& earlier, const Config& config) {
  const std::string differences = list_changes(earlier, config, Change::Effect::Shape);
  if (differences.empty()) return;
  throw InputError(
      "{} holds the run of another model: this config changes {}. Restore that to resume it, or choose "
      "another output_dir.",
      config.output_dir, differences);
}

void check_resume(const Config& earlier, const Manifest& saved, const Config& config, const Manifest& current,
                  const Notify& notify) {
  check_data(saved, config, current, notify);
  const std::vector<std::string> stored_slots = earlier.optimizer.state_slots();
  for (const std::string& slot : config.optimizer.state_slots()) {
    if (std::ranges::count(stored_slots, slot) > 0) continue;
    throw InputError("optimizer: this {} needs the state \"{}\", which the run in {} did not keep. {}",
                     name_of(config.optimizer.type), slot, config.output_dir, how_to_branch(config));
  }

  if (const std::string list = list_changes(earlier, config, Change::Effect::Neutral); !list.empty()) {
    notify("changed since the checkpoint: " + list);
  }
  if (const std::string list = list_changes(earlier, config, Change::Effect::Numerics); !list.empty()) {
    notify("changed since the checkpoint, with an effect on the results: " + list);
  }
  if (config.scheduler.follows_run_length() &&
      (earlier.train_steps != config.train_steps || earlier.train_epochs != config.train_epochs)) {
    notify(
        "the learning rate now decays over the run's new length; scheduler.params.total_num_steps would hold "
        "it");
  }
  for (const auto& [key, value] : current.environment) {
    const auto before = saved.environment.find(key);
    if (before == saved.environment.end() || before->second == value) continue;
    notify(fmt::format("{} changed from {} to {}, so the bits may now differ by rounding", key,
                       before->second, value));
  }
}

}  // namespace baton
