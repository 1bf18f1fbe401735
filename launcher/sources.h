#pragma once

// Opens what a config or a command names: models, tokenizers and data. All ranks call these together.
// Anything that must be fetched or prepared is done by one rank first, while the others wait.

#include <memory>
#include <optional>
#include <string>

#include "checkpointing/stored_model.h"
#include "configs/settings.h"
#include "data/corpus.h"
#include "data/net/hub.h"
#include "launcher/job.h"

namespace baton {

StoredModel fetch_model(Job& job, const std::string& name, ModelParts parts,
                        ModelSection section = ModelSection::Required);
std::unique_ptr<TensorSource> fetch_tensors(Job& job, const StoredModel& model);

// `data.tokenizer`, or else the tokenizer of `model`, or else bytes.
std::shared_ptr<const Tokenizer> fetch_tokenizer(Job& job, const DataConfig& data,
                                                 const std::optional<StoredModel>& model);

// For a command that reads no text: the tokenizer need not be on this machine.
void settle_vocabulary(Job& job, Config& config);

Corpus fetch_corpus(Job& job, const Config& config, const Tokenizer& tokenizer);

// A typed config, with the model that it starts from.
struct Configured {
  Config config;
  std::optional<StoredModel> origin;
};

// Also makes sure that every rank has read the same thing.
Configured configure(Job& job, const Settings& settings, ModelParts origin_parts,
                     ModelSection section = ModelSection::Required);

}  // namespace baton
