#include <fmt/ranges.h>
#include <unistd.h>

#include <ranges>

#include "base/json_text.h"
#include "engine/inference.h"
#include "launcher/cli/commands/commands.h"
#include "launcher/cli/loaded_model.h"
#include "launcher/runtime/mpirun.h"

namespace baton {
namespace {

ExitStatus generate_text(Job& job, const Arguments& arguments) {
  SamplingOptions sampling;
  int64_t count = 0;
  together(job.world(), [&] {
    sampling = {.temperature = arguments.number("temperature", 1, 0, 1000),
                .top_k = arguments.integer("top-k", 0, 0, INT32_MAX),
                .top_p = arguments.number("top-p", 1, 1e-9, 1),
                .seed = static_cast<uint64_t>(arguments.integer("seed", 1234, 0))};
    count = arguments.integer("max-new-tokens", 200, 0, INT32_MAX);
  });
  ModelForInference opened = open_for_inference(job, arguments);
  const ModelConfig& shape = opened.config.model;
  std::vector<Token> prompt;
  together(job.world(), [&] {
    prompt = encode_prompt(arguments.string("prompt"), *opened.tokenizer, shape, job.notifier());
  });

  const auto model = load_for_inference(job, opened, 1);
  if (arguments.has("logits")) {
    const std::vector<float> logits = next_token_logits(*model, prompt);
    job.console().line(fmt::format("[{}]", fmt::join(logits | std::views::transform(json_number), ", ")));
    return ExitStatus::Finished;
  }
  // A token can end in the middle of a character. Control characters are text in a file, but not on a
  // terminal.
  const bool keep_controls = terminal_width(STDOUT_FILENO) == 0;
  std::string held;
  generate(*model, shape, *opened.tokenizer, prompt, count, sampling, [&](const std::string& bytes) {
    held += bytes;
    const size_t whole = whole_characters(held);
    job.console().write(printable(held.substr(0, whole), keep_controls));
    held.erase(0, whole);
  });
  job.console().line(printable(held, keep_controls));
  return ExitStatus::Finished;
}

}  // namespace

Command generate_command() {
  return {"generate",
          "Print a model's continuation of a prompt",
          Command::Operands::Model,
          {{"prompt", "TEXT", "What to continue (default: nothing)"},
           {"max-new-tokens", "N", "The most tokens to add (default: 200)"},
           {"temperature", "T", "0 is greedy (default: 1)"},
           {"top-k", "K", "Draw from the K likeliest tokens (default: all)"},
           {"top-p", "P", "Draw from the fewest tokens that have this probability together (default: 1)"},
           {"seed", "S", "The same seed gives the same text (default: 1234)"},
           kTokenizerOption,
           kDeviceOption,
           {"logits", "", "Print the next token's logits as JSON instead"}},
          generate_text};
}

}  // namespace baton
