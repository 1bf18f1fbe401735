#include "engine/inference.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <numeric>

#include "engine/comm/failure.h"
#include "engine/loader.h"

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
  const int64_t micro = config.batch.micro;
  const int64_t replicas = mesh.replicas.size();
  const int64_t micro_batches = (samples + micro - 1) / micro;
  // What the pipelines take before they drain: enough to make their bubble small.
  const int64_t burst = replicas * (1 + 16 * (std::ssize(model.plan().chunks) - 1));
  double sum = 0;
  int64_t tokens = 0;
  for (int64_t start = 0; start < micro_batches; start += burst) {
    std::vector<double> losses(std::min(burst, micro_batches - start));
    if (progress) progress(start * micro);
    Batch batch;
    mesh.activity().begin("reading the validation data");
    together(mesh.world, [&] {
      for (int64_t row = 0; row < std::ssize(losses); row += replicas) {
        const int64_t i = row + mesh.replica();
        if (i < std::ssize(losses)) {
          const int64_t first = (start + i) * micro;
          add_micro_batch(batch, dataset, config, first, std::min(micro, samples - first));
        } else if (i - mesh.mp_rank.experts.index < std::ssize(losses)) {
          add_micro_batch(batch, dataset, config, 0, 0);
        } else {
          batch.slots.emplace_back();
        }
      }
    });
    const std::vector<double> own = model.evaluate(std::move(batch.slots));
    for (size_t i = mesh.replica(); i < losses.size(); i += replicas) losses[i] = own[i / replicas];
    mesh.activity().begin("agreeing on the validation loss");
    mesh.world.merge(losses);
    sum = std::accumulate(losses.begin(), losses.end(), sum);
    tokens += mesh.replicas.sum(batch.counted_tokens);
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
      // Shifting the text voids the cache. Dropping a quarter at once makes that rare.
      text.erase(text.begin(), text.end() - (config.max_positions - config.max_positions / 4));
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
