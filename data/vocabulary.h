#pragma once

// Learns the tokenizer of a corpus, and keeps it in the cache as a folder that `load_tokenizer` reads.

#include <baton/config.h>

#include <memory>

#include "data/io/progress.h"
#include "data/tokenizers/tokenizer.h"

namespace baton {

// `data.tokenizer`, which is "words" or "bpe:N", from the text of `data.train`. Bad data throws InputError.
std::shared_ptr<const Tokenizer> learn_tokenizer(const DataConfig& data, const DataObserver& observer);

}  // namespace baton
