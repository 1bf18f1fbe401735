#pragma once

// What a model can do without an optimizer. All ranks call these together, and get the same results.

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/records/choices.h"
#include "data/samples/dataset.h"
#include "data/tokenizers/tokenizer.h"
#include "engine/model.h"
#include "layers/sampling.h"

namespace baton {

struct Evaluation {
  double loss = 0;  // The mean over the counted tokens.
  int64_t tokens = 0;
};

// Scores the first `samples` of a dataset. `progress` is told now and then how many are done.
Evaluation evaluate(Model& model, const Config& config, const Dataset& dataset, int64_t samples,
                    const std::function<void(int64_t)>& progress = {});

// The sum of the log-probabilities of each continuation's scored tokens.
std::vector<double> log_likelihoods(Model& model, std::span<const Continuation> continuations,
                                    const std::function<void(int64_t)>& progress);

// Crops a prompt, with a notice, to the model's context. Throws InputError for a token that the model lacks.
std::vector<Token> fit_prompt(std::vector<Token> prompt, const ModelConfig& model, const Notify& notify);

std::vector<float> next_token_logits(Model& model, const std::vector<Token>& text);

// Generates text. It keeps its KV cache from one call to the next, so a prompt costs only the tokens after
// those that it shares with the text before.
class TextGenerator {
 public:
  // Receives the text in pieces of whole characters, and returns whether to go on.
  using Emit = std::function<bool(const std::string&)>;

  TextGenerator(Model& model, const ModelConfig& config, const Tokenizer& tokenizer)
      : model_(model), config_(config), tokenizer_(tokenizer) {}

  // Continues `text` for at most `count` tokens. Returns whether it came to one of the tokenizer's end
  // tokens.
  bool generate(std::vector<Token> text, int64_t count, const SamplingOptions& sampling, const Emit& emit);

  // In training, a space is part of the token that follows it, so a model has rarely seen a text that ends in
  // one. After this call, a prompt's final space is drawn again as the start of the next token.
  void rejoin_final_space() { rejoins_space_ = true; }

 private:
  std::vector<bool> take_back_space(std::vector<Token>& text) const;
  std::vector<float> logits_after(const std::vector<Token>& text);

  Model& model_;
  const ModelConfig& config_;
  const Tokenizer& tokenizer_;
  bool rejoins_space_ = false;
  std::vector<Token> cached_;  // The text that `states_` hold.
  std::vector<DecodeState> states_;
};

}  // namespace baton
