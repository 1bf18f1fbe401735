#include "launcher/runtime/sources.h"

#include "base/files.h"
#include "checkpointing/grown_tensors.h"
#include "checkpointing/lora/overlay.h"
#include "checkpointing/lora/peft_import.h"
#include "checkpointing/store.h"
#include "configs/resolve.h"
#include "data/tokenizers/trainer.h"
#include "engine/run/checkpoint_search.h"
#include "launcher/runtime/base_model.h"
#include "launcher/runtime/tokenizers.h"
#include "launcher/runtime/weight_shapes.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

bool is_run_folder(const fs::path& path) {
  return fs::is_directory(path) && !CheckpointStore(path).list().empty();
}

StoredModel open_with_layers(const fs::path& path, const std::string& name, ModelSection section) {
  StoredModel model = open_model(path);
  if (model.model.num_layers == 0 && section == ModelSection::Required)
    throw InputError("{} holds the layers of a program that uses the library. Load it with that program.",
                     name);
  return model;
}

// If `init_from` is a hub id from which the run in `output_dir` has started: that id, at the commit that the
// run has recorded if there is one. Otherwise nothing.
std::string hub_origin_of_run(const Settings& settings) try {
  const std::string name = settings.init_from();
  const CheckpointStore store(expand_home(settings.output_dir()));
  const std::vector<std::string> checkpoints = store.list();
  if (checkpoints.empty() || is_taken(expand_home(name))) return {};
  const fs::path newest = store.path_of(checkpoints.front());
  const Manifest manifest = read_manifest(newest);
  if (stored_config(manifest.config_json, newest, ModelSection::Optional).init_from != name) return {};
  const std::string& commit = manifest.origin.hub_commit;
  return commit.empty() ? name : name.substr(0, name.find('@')) + '@' + commit;
} catch (const InputError&) {
  return {};  // The run looks again, and tells of any damage then.
}

// A run that has saved a checkpoint no longer depends on the model that it started from.
StoredModel fetch_origin(Job& job, const Settings& settings, const std::string& name, ModelParts parts,
                         const std::string& base_copy) {
  try {
    return fetch_model(job, name, parts, base_copy);
  } catch (const AgreedExit& failure) {
    if (failure.status() != ExitStatus::BadInput) throw;
    const Config run{.output_dir = expand_home(settings.output_dir())};
    // The run looks again, and tells of any damage then.
    const auto own = find_checkpoint(run, job.world(), [](const std::string&) {}).chosen;
    if (!own) throw;
    job.console().notice("init_from cannot be opened, so the model and tokenizer are those of the run in " +
                         settings.output_dir());
    StoredModel model = own->model();
    if (parts == ModelParts::Weights) model.base = fetch_base(job, model, "", base_copy);
    return model;
  }
}

Configured configure_from(Job& job, const Settings& settings, const std::string& origin,
                          ModelParts origin_parts, ModelSection section, const std::string& base_copy) {
  Configured result;
  if (job.world().max(origin.empty() ? 0 : 1) == 1)
    result.origin = fetch_origin(job, settings, origin, origin_parts, base_copy);
  together(job.world(), [&] {
    result.config =
        settings.to_config(job.notifier(), result.origin ? std::optional(result.origin->model) : std::nullopt,
                           section, std::bind_front(&Console::last_notice, &job.console()));
  });

  Config shared = result.config;
  result.config.output_dir = expand_home(shared.output_dir);
  shared.data.cache_dir.clear();  // Each node may have its own.
  require_same(job.world(), to_json(shared),
               "the config is not the same here as on rank 0. Give every rank the same files and flags.");
  return result;
}

}  // namespace

fs::path locate_together(Job& job, const std::string& name, ModelParts parts) {
  const Communicator& world = job.world();
  LocatedModel located{expand_home(name)};
  together(world, [&] {
    if (world.is_first()) located = locate_model(located.path, parts, job.data_observer());
  });
  HubCommit commit = located.commit.value_or(HubCommit{});
  commit.hash = world.broadcast(commit.hash, 0);
  if (commit.hash.empty()) return located.path;
  world.broadcast(bytes_of(commit.served), 0);
  commit.offline_reason = world.broadcast(commit.offline_reason, 0);
  rank_zero_first(world, [&] {
    if (!world.is_first()) located.path = locate_commit(name, commit, parts, job.data_observer());
  });
  return located.path;
}

StoredModel fetch_stored(Job& job, const std::string& name, const fs::path& path, ModelSection section) {
  StoredModel model;
  together(job.world(), [&] { model = open_with_layers(path, name, section); });
  for (const std::string& notice : model.notices) job.console().notice(notice);
  // A run that is still training may have saved again between two ranks' looks at it.
  const std::string chosen = job.world().broadcast(model.folder.filename().string(), 0);
  together(job.world(), [&] {
    if (model.manifest && model.folder != path && model.folder.filename() != chosen)
      model = open_model(model.folder.parent_path() / chosen);
  });
  return model;
}

StoredModel fetch_model(Job& job, const std::string& name, ModelParts parts, const std::string& base_copy,
                        ModelSection section) {
  job.activity().begin("opening " + name);
  const fs::path path = locate_together(job, name, parts);
  std::optional<BaseRecord> named_base;
  together(job.world(), [&] {
    if (!is_run_folder(path)) named_base = read_peft_base(path);
  });
  if (named_base) return fetch_peft_model(job, path, *named_base, parts, base_copy);
  StoredModel model = fetch_stored(job, name, path, section);
  if (model.model.lora.enabled() && parts == ModelParts::Weights)
    model.base =
        fetch_base(job, model, stored_config(model.manifest->config_json, model.folder).init_from, base_copy);
  return model;
}

std::unique_ptr<TensorSource> fetch_tensors(const Communicator& ranks, const StoredModel& model) {
  std::unique_ptr<TensorSource> tensors;
  together(ranks, [&] { tensors = open_tensors(model, weight_shapes); });
  return tensors;
}

std::unique_ptr<TensorSource> fetch_initial_tensors(const Communicator& ranks, const StoredModel& origin,
                                                    const Config& config) {
  std::unique_ptr<TensorSource> tensors = fetch_tensors(ranks, origin);
  if (config.model.vocab_size > origin.model.vocab_size) {
    ModelConfig grown = origin.model;
    grown.vocab_size = config.model.vocab_size;
    tensors = grow_rows(std::move(tensors), weight_shapes(grown));
  }
  if (!config.model.lora.enabled() || origin.model.lora.enabled()) return tensors;
  return overlay(std::move(tensors), initial_tensors(config.model, config.seed));
}

void settle_vocabulary(Job& job, Config& config) {
  constexpr int64_t kUsualVocabulary = 50304;
  int64_t& rows = config.model.vocab_size;
  together(job.world(), [&] {
    if (rows == 0) rows = learnt_bpe_size(config.data.tokenizer).value_or(0);  // Without reading the data.
  });
  try {
    if (rows == 0 || adds_tokens(config.data)) {
      DataConfig data = config.data;
      if (data.tokenizer.empty()) data.tokenizer = config.init_from;
      rows = std::max(rows, fetch_tokenizer(job, data, std::nullopt)->vocab_size());
    }
  } catch (const AgreedExit& failure) {
    if (rows == 0) rows = kUsualVocabulary;
    job.console().notice(fmt::format("model.vocab_size is taken to be {}, for want of the tokenizer: {}",
                                     rows, failure.what()));
  }
  resolve_vocabulary(config.model, rows);
}

Corpus fetch_corpus(Job& job, const Config& config, const Tokenizer& tokenizer, std::string_view resumed) {
  job.activity().begin("preparing the data");
  Corpus corpus;
  rank_zero_first(job.world(),
                  [&] { corpus = open_corpus(config, tokenizer, job.data_observer(), resumed); });
  require_same(job.world(), corpus.train->fingerprint(),
               "data.train is not the same data here as on rank 0. Give every node the same files.");
  require_same(job.world(), corpus.validation ? corpus.validation->fingerprint() : "",
               "data.validation is not the same data here as on rank 0. Give every node the same files.");
  return corpus;
}

Configured configure(Job& job, const Settings& settings, ModelParts origin_parts, ModelSection section,
                     const std::string& base_copy) {
  return configure_from(job, settings, settings.init_from(), origin_parts, section, base_copy);
}

Configured configure_run(Job& job, const Settings& settings, const std::string& base_copy) {
  const std::string origin =
      on_first(job.world(), [&] { return settings.init_from().empty() ? "" : hub_origin_of_run(settings); });
  if (origin.empty()) return configure(job, settings, ModelParts::Weights, ModelSection::Required, base_copy);
  return configure_from(job, settings, origin, ModelParts::Config, ModelSection::Required, base_copy);
}

}  // namespace baton
