#pragma once

// Chooses the tokenizer of a run or a command, and refuses one that cannot be that of its model or its data.
// Functions that take a Job are called by all ranks together.

#include <baton/config.h>

#include <memory>
#include <optional>

#include "checkpointing/stored_model.h"
#include "data/corpus.h"
#include "engine/run/checkpoint_search.h"
#include "launcher/runtime/job.h"

namespace baton {

// The tokenizer that is stored with a model and is known to have made its ids, or null.
std::shared_ptr<const Tokenizer> own_tokenizer(const StoredModel& model);

// `data.tokenizer`, or else the tokenizer of `model`, or else bytes, with `data.add_tokens` and
// `data.chat_template`. A model that has none gets `no_tokenizer`.
std::shared_ptr<const Tokenizer> fetch_tokenizer(Job& job, const DataConfig& data,
                                                 const std::optional<StoredModel>& model);

// For a run that resumes. It keeps its checkpoint's tokenizer unless the config names another or a local
// file, which the resume then compares with it.
std::shared_ptr<const Tokenizer> fetch_resumed_tokenizer(Job& job, const Config& config,
                                                         const IntactCheckpoint& checkpoint);

// Whether the config may give the tokenizer more ids than it has by itself.
bool adds_tokens(const DataConfig& data);

// Settles model.vocab_size. It grows to hold the tokens that the config adds.
void fit_vocabulary(Config& config, const Tokenizer& tokenizer);

// The tokenizer that a run's checkpoints carry, once its data is known. Data that is already ids does not
// become bytes for want of a name: it gets `no_tokenizer`. `earlier` is the config of a run that resumes.
std::shared_ptr<const Tokenizer> tokenizer_of_run(std::shared_ptr<const Tokenizer> tokenizer,
                                                  const Config& config, const TokenSource& data,
                                                  const Config* earlier);

}  // namespace baton
