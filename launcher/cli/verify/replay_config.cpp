#include "launcher/cli/verify/replay_config.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/units.h"
#include "configs/changes.h"
#include "configs/resolve.h"
#include "configs/settings.h"

namespace baton {
namespace {

// These say where things are. A change of what they name shows in the data's fingerprint or the environment.
constexpr std::array<std::string_view, 5> kPlaces{"data.train", "data.tokenizer", "data.merges_file",
                                                  "data.chat_template", "device"};

std::string recorded_fact(const HistoryEntry& entry, const std::string& name) {
  const auto fact = entry.manifest.environment.find(name);
  return fact == entry.manifest.environment.end() ? "" : fact->second;
}

void require_repeatable(const HistoryEntry& entry) {
  if (entry.config.data.train.empty() || (entry.manifest.format > 1 && entry.manifest.blend_json.empty())) {
    throw InputError(
        "this run was trained by a program that uses the library, and only that program has its batches. Run "
        "it again and compare the results; `baton inspect` checks a checkpoint's files.");
  }
  if (!entry.config.deterministic && recorded_fact(entry, "the device") != "CPU") {
    throw InputError("the steps after step {} ran on a GPU with deterministic: false, so they do not repeat.",
                     entry.step);
  }
}

void require_same_bits(const Config& recorded, const Config& config) {
  for (const Change& change : changes(recorded, config)) {
    if (change.effect == Change::Effect::Neutral || std::ranges::count(kPlaces, change.key) > 0) continue;
    throw InputError(
        "--set changes {} from {} to {}, which would change the bits. It may change only the layout, and "
        "where the data is.",
        change.key, change.before, change.after);
  }
}

bool keeps_bits(const Config& config, int64_t ranks) {
  return ranks % fewest_ranks(config) == 0 && sequence_groups(config, ranks) <= config.batch.gradient_groups;
}

int64_t nearest_stages(Config config, int64_t ranks) {
  const int64_t recorded = config.pipeline.stages;
  std::vector<int64_t> counts = divisors(ranks);
  std::ranges::stable_sort(counts, {}, [&](int64_t stages) { return std::abs(stages - recorded); });
  for (const int64_t stages : counts) {
    config.pipeline.stages = stages;
    if (keeps_bits(config, ranks)) return stages;
  }
  config.pipeline.stages = 1;
  throw InputError(
      "the bits depend on the run's tensor, expert and sequence parallelism, so a replay takes a multiple of "
      "{0} ranks, and this one has {1}. Use mpirun -np {0}.",
      fewest_ranks(config), ranks);
}

}  // namespace

Config replay_config(const HistoryEntry& entry, const std::vector<std::string>& overrides, int64_t ranks) {
  require_repeatable(entry);
  const Notify silent = [](const std::string&) {};
  const Settings stated = Settings::parse("{}", "--set", overrides);
  Config config = Settings::parse(to_json(entry.config), "the run's config", overrides).to_config(silent);
  require_same_bits(entry.config, config);

  if (!stated.states("pipeline.stages")) config.pipeline.stages = nearest_stages(config, ranks);
  if (config.pipeline.stages != entry.config.pipeline.stages) {
    if (!stated.states("pipeline.schedule")) config.pipeline.schedule = ScheduleKind::OneFOneB;
    config.freeze.min_stages = std::min(config.freeze.min_stages, config.pipeline.stages);
  }
  if (!stated.states("pipeline.partition") && (config.pipeline.stages != entry.config.pipeline.stages ||
                                               config.pipeline.schedule != entry.config.pipeline.schedule))
    config.pipeline.partition = {};
  if (const int64_t replicas = sequence_groups(config, ranks); replicas > config.batch.gradient_groups) {
    throw InputError(
        "the run has {}, so {} data-parallel replicas would change the bits. Use fewer ranks or more stages.",
        plural(config.batch.gradient_groups, "gradient group"), replicas);
  }
  settle_batch(config, ranks, entry.config.batch, silent);

  if (!stated.states("device") && recorded_fact(entry, "the device") == "CPU")
    config.device = DeviceChoice::Cpu;
  if (const std::string threads = recorded_fact(entry, "threads");
      !stated.states("threads") && !threads.empty())
    config.threads = std::strtoll(threads.c_str(), nullptr, 10);
  config.audit_interval = 0;
  config.freeze.cache = false;
  config.checkpoint.async = false;
  return config;
}

}  // namespace baton
