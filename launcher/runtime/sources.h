#pragma once

// Opens what a config or a command names: models and data. All ranks call these together.
// Anything that must be fetched or prepared is done by one rank first, while the others wait.

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "checkpointing/stored_model.h"
#include "configs/settings.h"
#include "data/corpus.h"
#include "data/net/hub.h"
#include "launcher/runtime/job.h"

namespace baton {

// The local path of a MODEL. The first rank looks a hub id up, and every other takes the commit that it
// found.
std::filesystem::path locate_together(Job& job, const std::string& name, ModelParts parts);

// Opens what `locate_together` has found for `name`, taking no notice of an adapter's base.
StoredModel fetch_stored(Job& job, const std::string& name, const std::filesystem::path& path,
                         ModelSection section);

// With `ModelParts::Weights`, an adapter comes with its base. `base_copy` is a MODEL to take for that, or
// empty.
StoredModel fetch_model(Job& job, const std::string& name, ModelParts parts,
                        const std::string& base_copy = {}, ModelSection section = ModelSection::Required);
std::unique_ptr<TensorSource> fetch_tensors(const Communicator& ranks, const StoredModel& model);

// The same for the model that a run starts from. Its vocabulary grows to that of `config`, and it gets fresh
// adapters if `config` has LoRA and it has none.
std::unique_ptr<TensorSource> fetch_initial_tensors(const Communicator& ranks, const StoredModel& origin,
                                                    const Config& config);

// Settles model.vocab_size for a command that reads no text. If the tokenizer is not on this machine, a usual
// size is assumed, with a notice.
void settle_vocabulary(Job& job, Config& config);

// `resumed` is as for `open_corpus`.
Corpus fetch_corpus(Job& job, const Config& config, const Tokenizer& tokenizer,
                    std::string_view resumed = {});

// A typed config, with the model that it starts from.
struct Configured {
  Config config;
  std::optional<StoredModel> origin;
};

// Also makes sure that every rank has read the same thing.
Configured configure(Job& job, const Settings& settings, ModelParts origin_parts,
                     ModelSection section = ModelSection::Required, const std::string& base_copy = {});

// Like `configure`, for a run that resumes if it can. A run that started from a hub model then needs only the
// config of the commit that it started from, so later pushes to the hub do not affect it.
Configured configure_run(Job& job, const Settings& settings, const std::string& base_copy);

}  // namespace baton
