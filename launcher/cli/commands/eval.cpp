// `baton eval`: the loss on some data, and the accuracy on multiple-choice records.

#include <fmt/ranges.h>

#include <cmath>
#include <numbers>
#include <ranges>

#include "base/checksum.h"
#include "base/files.h"
#include "base/json_text.h"
#include "base/units.h"
#include "data/samples/text_bytes.h"
#include "engine/inference.h"
#include "launcher/cli/commands/commands.h"
#include "launcher/cli/data_options.h"
#include "launcher/cli/loaded_model.h"

namespace baton {
namespace {

// Enough for efficient matmuls.
constexpr int64_t kTokensPerMicroBatch = 2048;

// The results, as lines for people and as the members of a JSON object.
class Scores {
 public:
  void add(std::string_view name, double value, int decimals) {
    lines_.push_back(fmt::format("{:<15}{:.{}f}", name, value, decimals));
    add_json(name, json_number(value));
  }

  void add(std::string_view name, int64_t count) {
    lines_.push_back(fmt::format("{:<15}{}", name, count));
    add_json(name, std::to_string(count));
  }

  void add_json(std::string_view name, std::string_view value) {
    members_.push_back(fmt::format("\"{}\": {}", name, value));
  }

  std::string text() const { return fmt::format("{}", fmt::join(lines_, "\n")); }
  std::string json() const { return fmt::format("{{{}}}", fmt::join(members_, ", ")); }

 private:
  std::vector<std::string> lines_;
  std::vector<std::string> members_;
};

void apply_seq_length(Job& job, const Arguments& arguments, ModelConfig& model) {
  model.seq_length = arguments.integer("seq-length", model.seq_length, 1, int64_t{1} << 24);
  if (model.seq_length <= model.max_positions) return;
  if (model.positions == Positions::Learned) {
    throw InputError("--seq-length is {}, but the model's learned positions end at {}. Use at most that.",
                     model.seq_length, model.max_positions);
  }
  job.console().notice(fmt::format("--seq-length is beyond the {} positions that the model was made for",
                                   model.max_positions));
  model.max_positions = model.seq_length;
}

ChoiceSet fetch_choices(Job& job, const ModelForInference& opened, const std::string& file) {
  job.activity().begin("reading " + file);
  ChoiceSet set;
  together(job.world(),
           [&] { set = read_choices(expand_home(file), opened.config, *opened.tokenizer, job.notifier()); });
  Checksum hash;
  for (const Continuation& each : set.continuations) hash.add(std::as_bytes(std::span(each.tokens)));
  require_same(job.world(), hash.text(),
               "--choices is not the same here as on rank 0. Give every node the same file.");
  return set;
}

std::function<void(int64_t)> progress_of(Job& job, std::string_view unit, int64_t total) {
  return [&job, unit, total](int64_t done) {
    job.console().progress(static_cast<double>(done) / static_cast<double>(total),
                           fmt::format("{} {} of {}", unit, format_count(done), format_count(total)));
  };
}

// The bytes of text that the counted tokens stand for. Each rank reads a share of the samples.
int64_t count_text_bytes(const Communicator& world, const Dataset& data, const Tokenizer& tokenizer) {
  int64_t bytes = 0;
  together(world, [&] {
    const TextBytes text_bytes(tokenizer);
    for (int64_t i = world.rank(); i < data.size(); i += world.size()) {
      world.activity().begin("counting the bytes of the data");
      bytes += text_bytes.counted_in(data.sample(i));
    }
  });
  return world.sum(bytes);
}

void score_data(Job& job, const ModelForInference& opened, Model& model, const Dataset& data,
                Scores& scores) {
  const auto [loss, tokens] =
      evaluate(model, opened.config, data, data.size(), progress_of(job, "sample", data.size()));
  if (tokens == 0)
    throw AgreedExit({ExitStatus::BadInput,
                      "no token of --data counts in the loss: its completions are all empty or cut off."});
  scores.add("loss", loss, 6);
  scores.add("perplexity", std::exp(loss), 4);
  if (const int64_t bytes = count_text_bytes(job.world(), data, *opened.tokenizer); bytes > 0) {
    const double tokens_per_byte = static_cast<double>(tokens) / static_cast<double>(bytes);
    scores.add("bits_per_byte", loss / std::numbers::ln2 * tokens_per_byte, 6);
  } else {
    scores.add_json("bits_per_byte", "null");
  }
  scores.add("tokens", tokens);
}

void score_choices(Job& job, Model& model, const ChoiceSet& set, Scores& scores) {
  const std::vector<double> likelihoods =
      log_likelihoods(model, set.continuations, progress_of(job, "choice", std::ssize(set.continuations)));
  const ChoiceAccuracy accuracy = choice_accuracy(set, likelihoods);
  scores.add("accuracy", accuracy.plain, 4);
  scores.add("accuracy_norm", accuracy.normalized, 4);
  scores.add("records", std::ssize(set.questions));
  std::vector<std::string> lists;
  lists.reserve(set.questions.size());
  for (const ChoiceSet::Question& question : set.questions) {
    const std::span own = std::span(likelihoods).subspan(question.first, question.choices);
    lists.push_back(fmt::format("[{}]", fmt::join(std::views::transform(own, json_number), ", ")));
  }
  scores.add_json("log_likelihoods", fmt::format("[{}]", fmt::join(lists, ", ")));
}

ExitStatus eval(Job& job, const Arguments& arguments) {
  if (!arguments.has("data") && !arguments.has("choices"))
    throw AgreedExit({ExitStatus::BadInput, "--data PATH is missing. Give it, or --choices FILE, or both."});
  ModelForInference opened = open_for_inference(job, arguments);
  Config& config = opened.config;
  together(job.world(), [&] { apply_seq_length(job, arguments, config.model); });

  // Both inputs are read before the weights, so that a mistake in either shows at once.
  std::optional<ChoiceSet> choices;
  if (arguments.has("choices")) choices = fetch_choices(job, opened, arguments.string("choices"));
  std::shared_ptr<const Dataset> data;
  int64_t rows = 1;
  if (arguments.has("data")) {
    for (const std::string& path : arguments.all("data")) config.data.validation.push_back({path});
    rank_zero_first(job.world(),
                    [&] { data = open_evaluation_data(config, *opened.tokenizer, job.data_observer()); });
    config.data.isolate_documents = data->isolation() != Isolation::None;  // For the plan.
    rows = std::clamp<int64_t>(kTokensPerMicroBatch / config.model.seq_length, 1, data->size());
  }

  const auto model = load_for_inference(job, opened, rows);
  Scores scores;
  scores.add_json("seq_length", std::to_string(config.model.seq_length));
  if (data) score_data(job, opened, *model, *data, scores);
  if (choices) score_choices(job, *model, *choices, scores);
  job.console().line(arguments.has("json") ? scores.json() : scores.text());
  return ExitStatus::Finished;
}

}  // namespace

Command eval_command() {
  return {
      "eval",
      "Measure a model's loss on some data, or its accuracy on multiple choice",
      Command::Operands::Model,
      {{"data", "PATH", "Anything that data.train takes", /*required=*/false, /*repeatable=*/true},
       {"choices", "FILE", "Records of context, choices and label, or HellaSwag's ctx, endings and label"},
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
