#include <cmath>

#include "base/json_text.h"
#include "base/units.h"
#include "engine/inference.h"
#include "launcher/cli/commands/commands.h"
#include "launcher/cli/data_options.h"
#include "launcher/cli/loaded_model.h"

namespace baton {
namespace {

// Enough for efficient matmuls.
constexpr int64_t kTokensPerMicroBatch = 2048;

ExitStatus eval(Job& job, const Arguments& arguments) {
  ModelForInference opened = open_for_inference(job, arguments);
  Config& config = opened.config;
  together(job.world(), [&] {
    ModelConfig& model = config.model;
    model.seq_length = arguments.integer("seq-length", model.seq_length, 1, int64_t{1} << 24);
    if (model.seq_length > model.max_positions) {
      if (model.positions == Positions::Learned) {
        throw InputError("--seq-length is {}, but the model's learned positions end at {}. Use at most that.",
                         model.seq_length, model.max_positions);
      }
      job.console().notice(fmt::format("--seq-length is beyond the {} positions that the model was made for",
                                       model.max_positions));
      model.max_positions = model.seq_length;
    }
    for (const std::string& path : arguments.all("data")) config.data.validation.push_back({path});
  });
  std::shared_ptr<const Dataset> data;
  rank_zero_first(job.world(),
                  [&] { data = open_evaluation_data(config, *opened.tokenizer, job.data_observer()); });

  config.data.isolate_documents = data->isolation() != Isolation::None;  // For the plan.
  const int64_t rows = std::clamp<int64_t>(kTokensPerMicroBatch / config.model.seq_length, 1, data->size());
  const auto model = load_for_inference(job, opened, rows);
  const auto [loss, tokens] = evaluate(*model, config, *data, data->size(), [&](int64_t done) {
    job.console().progress(static_cast<double>(done) / static_cast<double>(data->size()),
                           fmt::format("sample {} of {}", format_count(done), format_count(data->size())));
  });
  if (tokens == 0)
    throw AgreedExit({ExitStatus::BadInput,
                      "no token of --data counts in the loss: its completions are all empty or cut off."});
  job.console().line(arguments.has("json")
                         ? fmt::format(R"({{"loss": {}, "perplexity": {}, "tokens": {}, "seq_length": {}}})",
                                       json_number(loss), json_number(std::exp(loss)), tokens,
                                       config.model.seq_length)
                         : fmt::format("loss        {:.6f}\nperplexity  {:.4f}\ntokens      {}", loss,
                                       std::exp(loss), tokens));
  return ExitStatus::Finished;
}

}  // namespace

Command eval_command() {
  return {
      "eval",
      "Measure a model's loss and perplexity on some data",
      Command::Operands::Model,
      {{"data", "PATH", "Anything that data.train takes", /*required=*/true, /*repeatable=*/true},
       {"seq-length", "N", "Tokens in a sample (default: the model's, at most 1,024 for an imported one)"},
       kTextFieldOption,
       kPromptFieldOption,
       kCompletionFieldOption,
       kChatTemplateOption,
       {"train-on", "WHAT", "What counts: assistant, last or all (default: the run's, or assistant)"},
       {"packing", "HOW", "stream, whole or none (default: the run's, or by the kind of data)"},
       {"overlong", "RULE", "error, truncate or drop (default: the run's, or error)"},
       {"add-bos", "WHEN", "true, false or auto (default: the run's, or auto)"},
       {"isolate-documents", "", "Keep attention inside each document, even if the run did not"},
       kTokenizerOption,
       kBaseOption,
       kDeviceOption,
       {"json", "", "Print JSON"}},
      eval,
      Command::Span::Long};
}

}  // namespace baton
