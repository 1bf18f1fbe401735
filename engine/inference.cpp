#include "engine/inference.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <numeric>

#include "engine/loader.h"
#include "layers/gpt.h"

namespace baton {
namespace {

at::Tensor as_row(std::span<const Token> tokens) {
  at::Tensor row = at::empty({1, std::ssize(tokens)}, at::kLong);
  std::ranges::copy(tokens, row.mutable_data_ptr<int64_t>());
  return row;
}

}  // namespace

Evaluation evaluate(Model& model, const Config& config, const Dataset& dataset, int64_t samples,
                    const std::function<void(int64_t)>& progress) {
  const DeviceMesh& mesh = model.mesh();
  // The pipelines drain after each burst. With 16 micro-batches for each chunk, that bubble is small.
  const int64_t micro_batches_per_replica = 1 + 16 * (std::ssize(model.plan().chunks) - 1);
  const int64_t burst =
      micro_batches_per_replica * model.plan().replicas * config.batch.micro;  // In samples.
  double sum = 0;
  int64_t tokens = 0;
  for (int64_t first = 0; first < samples; first += burst) {
    if (progress) progress(first);
    mesh.activity().begin("reading the validation data");
    int64_t own_tokens = 0;
    MicroBatchList list =
        list_micro_batches(dataset, config, first, std::min(burst, samples - first), own_tokens);
    // A filler's tokens share the experts' matmuls with real ones, so every burst uses the same filler.
    list.make_filler = [&] { return read_micro_batch(dataset, config, 0, 0); };
    const std::vector<double> losses = evaluate_micro_batches(model, list);
    sum = std::accumulate(losses.begin(), losses.end(), sum);
    tokens += mesh.data.sum(own_tokens);
  }
  return {sum / static_cast<double>(tokens), tokens};
}

std::vector<Token> encode_prompt(const std::string& prompt, const Tokenizer& tokenizer,
                                 const ModelConfig& model, const Notify& notify) {
  std::vector<Token> tokens = tokenizer.encode(prompt);
  if (const auto begin = tokenizer.begin_of_text()) tokens.insert(tokens.begin(), *begin);
  if (tokens.empty() && tokenizer.end_of_text()) tokens = {*tokenizer.end_of_text()};
  if (tokens.empty()) tokens = tokenizer.encode("\n");
  if (tokens.empty()) tokens = {0};

  if (const Token highest = std::ranges::max(tokens); highest >= model.vocab_size) {
    throw InputError("the prompt has token {}, but the model knows only {}. Use the model's own tokenizer.",
                     highest, model.vocab_size);
  }
  if (std::ssize(tokens) > model.max_positions) {
    notify(fmt::format("the prompt has {} tokens, so it is cropped to its last {}, the model's context",
                       tokens.size(), model.max_positions));
    tokens.erase(tokens.begin(), tokens.end() - model.max_positions);
  }
  return tokens;
}

std::vector<float> next_token_logits(Model& model, const std::vector<Token>& text) {
  std::vector<DecodeState> states;
  return model.decode(as_row(text), states);
}

void generate(Model& model, const ModelConfig& config, const Tokenizer& tokenizer, std::vector<Token> text,
              int64_t count, const SamplingOptions& sampling,
              const std::function<void(const std::string&)>& emit) {
  std::vector<DecodeState> states;
  size_t cached = 0;
  for (int64_t draw = 0; draw < count; ++draw) {
    if (std::ssize(text) > config.max_positions) {
      // Dropping tokens shifts every position, which invalidates the KV cache. Dropping a quarter of the
      // context at once makes that rare.
      text.erase(text.begin(), text.end() - (config.max_positions - config.max_positions / 4));
      states.clear();
      cached = 0;
    }
    if (!kv_cache_stays_valid(config, static_cast<int64_t>(cached), std::ssize(text))) {
      states.clear();
      cached = 0;
    }
    std::vector<float> logits = model.decode(as_row(std::span(text).subspan(cached)), states);
    cached = text.size();
    logits.resize(std::min(std::ssize(logits), tokenizer.vocab_size()));  // Padding rows stand for no text.

    const auto token = static_cast<Token>(sample_token(logits, sampling, draw));
    if (token == tokenizer.end_of_text()) return;
    text.push_back(token);
    emit(tokenizer.decode({&token, 1}));
  }
}

}  // namespace baton
