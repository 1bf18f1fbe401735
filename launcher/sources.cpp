#include "launcher/sources.h"

#include "checkpointing/store.h"
#include "configs/resolve.h"
#include "data/io/file.h"
#include "engine/run/checkpoint_search.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

std::shared_ptr<const Tokenizer> tokenizer_of(const StoredModel& model) {
  if (is_taken(model.folder / "tokenizer.json")) return load_tokenizer(model.folder);
  if (model.model.vocab_size == byte_tokenizer()->vocab_size()) return byte_tokenizer();
  throw InputError("{} has no tokenizer.json. Name one with data.tokenizer, or with --tokenizer.",
                   model.folder.string());
}

std::shared_ptr<const Tokenizer> named_tokenizer(const DataConfig& data, const DataObserver& observer) {
  if (data.tokenizer.empty() || data.tokenizer == "bytes") return byte_tokenizer();
  if (data.tokenizer == "words") return build_word_tokenizer(data, observer);
  if (fs::path(data.tokenizer).extension() == ".json") return load_tokenizer(expand_home(data.tokenizer));
  const fs::path path = locate_model(expand_home(data.tokenizer), ModelParts::Tokenizer, observer).path;
  const bool is_run = fs::is_directory(path) && !CheckpointStore(path).list().empty();
  return load_tokenizer(is_run ? open_model(path).folder : path);
}

std::shared_ptr<const Tokenizer> tokenizer_for(const StoredModel& model, const DataConfig& data,
                                               const DataObserver& observer) {
  if (data.tokenizer.empty()) return tokenizer_of(model);
  std::shared_ptr<const Tokenizer> own;
  try {
    own = load_tokenizer(model.folder);
  } catch (const InputError&) {
    return named_tokenizer(data, observer);  // Which is why one is named.
  }
  // Words counted afresh would get other ids than the model has learnt.
  if (data.tokenizer == own->kind()) return own;
  auto named = named_tokenizer(data, observer);
  if (named->fingerprint() != own->fingerprint()) {
    observer.notify(
        fmt::format("the tokenizer \"{}\" is not that of {}, so ids may not mean what the model has learnt. "
                    "Name none to use its own",
                    data.tokenizer, model.folder.string()));
  }
  return named;
}

// A run that has saved a checkpoint no longer depends on the model that it started from.
StoredModel fetch_origin(Job& job, const Settings& settings, ModelParts parts) {
  try {
    return fetch_model(job, settings.init_from(), parts);
  } catch (const AgreedExit& failure) {
    if (failure.status() != ExitStatus::BadInput) throw;
    const Config run{.output_dir = expand_home(settings.output_dir())};
    // The run looks again, and tells of any damage then.
    const auto own = find_checkpoint(run, job.world(), [](const std::string&) {}).chosen;
    if (!own) throw;
    job.console().notice("init_from cannot be opened, so the model and tokenizer are those of the run in " +
                         settings.output_dir());
    return own->model();
  }
}

}  // namespace

StoredModel fetch_model(Job& job, const std::string& name, ModelParts parts, ModelSection section) {
  job.activity().begin("opening " + name);
  StoredModel model;
  in_waves(job.world(), [&] {
    model = open_model(locate_model(expand_home(name), parts, job.data_observer()).path);
    if (model.model.num_layers == 0 && section == ModelSection::Required)
      throw InputError("{} holds the layers of a program that uses the library. Load it with that program.",
                       name);
  });
  return model;
}

std::unique_ptr<TensorSource> fetch_tensors(Job& job, const StoredModel& model) {
  std::unique_ptr<TensorSource> tensors;
  together(job.world(), [&] { tensors = open_tensors(model); });
  return tensors;
}

std::shared_ptr<const Tokenizer> fetch_tokenizer(Job& job, const DataConfig& data,
                                                 const std::optional<StoredModel>& model) {
  job.activity().begin("loading the tokenizer");
  std::shared_ptr<const Tokenizer> tokenizer;
  in_waves(job.world(), [&] {
    tokenizer =
        model ? tokenizer_for(*model, data, job.data_observer()) : named_tokenizer(data, job.data_observer());
  });
  return tokenizer;
}

void settle_vocabulary(Job& job, Config& config) {
  constexpr int64_t kUsualVocabulary = 50304;
  int64_t size = config.model.vocab_size;
  try {
    if (size == 0) size = fetch_tokenizer(job, config.data, std::nullopt)->vocab_size();
  } catch (const AgreedExit& failure) {
    size = kUsualVocabulary;
    job.console().notice(fmt::format("model.vocab_size is taken to be {}, for want of the tokenizer: {}",
                                     size, failure.what()));
  }
  resolve_vocabulary(config.model, size);
}

Corpus fetch_corpus(Job& job, const Config& config, const Tokenizer& tokenizer) {
  job.activity().begin("preparing the data");
  Corpus corpus;
  in_waves(job.world(), [&] { corpus = open_corpus(config, tokenizer, job.data_observer()); });
  require_same(job.world(), corpus.train->fingerprint(),
               "data.train is not the same data here as on rank 0. Give every node the same files.");
  return corpus;
}

Configured configure(Job& job, const Settings& settings, ModelParts origin_parts, ModelSection section) {
  Configured result;
  if (job.world().max(settings.init_from().empty() ? 0 : 1) == 1)
    result.origin = fetch_origin(job, settings, origin_parts);
  together(job.world(), [&] {
    result.config = settings.to_config(
        job.notifier(), result.origin ? std::optional(result.origin->model) : std::nullopt, section);
  });

  Config shared = result.config;
  result.config.output_dir = expand_home(shared.output_dir);
  shared.data.cache_dir.clear();  // Each node may have its own.
  require_same(job.world(), to_json(shared),
               "the config is not the same here as on rank 0. Give every rank the same files and flags.");
  return result;
}

}  // namespace baton
