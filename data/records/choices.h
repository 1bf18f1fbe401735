#pragma once

// Multiple-choice records: a `context`, its `choices` and the `label` of the right one, or HellaSwag's `ctx`,
// `endings` and `label`. A model answers with the choice that it finds likeliest after the context.

#include <baton/config.h>

#include <filesystem>
#include <span>
#include <vector>

#include "base/error.h"
#include "data/tokenizers/tokenizer.h"

namespace baton {

// The tokens of a context and one of its choices.
struct Continuation {
  std::vector<Token> tokens;
  int64_t scored = 0;      // The last tokens, which are the choice's. At least one token comes before them.
  int64_t characters = 0;  // Of the choice.
};

struct ChoiceSet {
  struct Question {
    size_t first = 0;  // In `continuations`.
    size_t choices = 0;
    size_t label = 0;
  };

  std::vector<Question> questions;
  std::vector<Continuation> continuations;
};

// Reads a file in any format that holds records. A continuation gets at most `model.seq_length` + 1 tokens,
// by cropping its context with a notice. Throws InputError for a bad record.
ChoiceSet read_choices(const std::filesystem::path& file, const Config& config, const Tokenizer& tokenizer,
                       const Notify& notify);

struct ChoiceAccuracy {
  double plain = 0;       // The share of questions whose likeliest choice is the right one.
  double normalized = 0;  // The same, with each log-likelihood divided by its choice's characters.
};

// Takes the log-likelihood of each continuation. If one is not a number, neither are the results.
ChoiceAccuracy choice_accuracy(const ChoiceSet& set, std::span<const double> log_likelihoods);

}  // namespace baton
