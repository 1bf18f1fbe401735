#pragma once

#include <string>

#include "data/corpus.h"
#include "launcher/runtime/placement.h"

namespace baton {

// "gpt_neox, 6 layers x 512, ..., 70,426,624 parameters"
std::string describe_model(const ModelConfig& model, int64_t parameters);

// "2 stages x 2 replicas, 1f1b"
std::string describe_layout(const Config& config, const Plan& plan);

// What a job is about to train, a line for each aspect. `start` says what it starts from.
std::string start_summary(const Config& config, const Placement& placement, const Device& device,
                          const Corpus& corpus, const Tokenizer& tokenizer, int64_t run_length,
                          const std::string& start);

}  // namespace baton
