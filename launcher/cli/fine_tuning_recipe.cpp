#include "launcher/cli/fine_tuning_recipe.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/units.h"
#include "configs/keys/rules.h"
#include "configs/lora.h"
#include "data/records/chat_format.h"
#include "launcher/cli/data_options.h"
#include "launcher/runtime/sources.h"
#include "launcher/runtime/tokenizers.h"
#include "launcher/runtime/weight_shapes.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

constexpr int64_t kLongestSample = 8192;
constexpr int64_t kTokensPerStep = 65536;
constexpr int64_t kTokensPerMicroBatch = 2048;
constexpr int64_t kFewestSteps = 100;  // A small file gets smaller batches and more epochs to reach this.

int64_t power_of_two_below(int64_t value) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(value, 1))));
}

// Long enough for every example, and for short ones to pack well.
int64_t choose_seq_length(const DataSurvey& data, const ModelConfig& model) {
  const int64_t usual = std::clamp<int64_t>(power_of_two_below(data.tokens / 32), 64, 1024);
  const int64_t length =
      std::min({std::max(usual, round_up_to(data.longest_example, 64)), model.max_positions, kLongestSample});
  return data.source.examples > 0 ? length : std::clamp<int64_t>(data.tokens - 1, 1, length);
}

// 2e-5 is the usual rate at 7B parameters, and smaller models want more. Adapters want ten times as much. It
// is rounded to two digits.
double choose_rate(const ModelConfig& model, bool has_adapters) {
  double parameters = 0;
  for (const auto& [name, shape] : weight_shapes(model))
    parameters += static_cast<double>(count_elements(shape));
  return std::stod(fmt::format(
      "{:.1e}", std::clamp((has_adapters ? 2e-4 : 2e-5) * std::sqrt(7e9 / parameters), 1e-5, 1e-3)));
}

void choose_length(const DataSurvey& data, int64_t seq_length, Json& config) {
  const bool has_examples = data.source.examples > 0;
  const int64_t samples = (data.tokens + seq_length - 1) / seq_length;
  const int64_t usual_epochs = has_examples ? 3 : 1;
  const int64_t batch = power_of_two_below(
      std::clamp<int64_t>(samples * usual_epochs / kFewestSteps, 2, kTokensPerStep / seq_length));
  const int64_t epochs =
      std::clamp<int64_t>(kFewestSteps * batch / samples, usual_epochs, has_examples ? 30 : 4);
  config["train_epochs"] = epochs;
  config["train_batch_size"] = batch;
  config["train_micro_batch_size_per_gpu"] =
      std::min(batch / 2, power_of_two_below(kTokensPerMicroBatch / seq_length));
  if (samples < 500) return;  // A small file has no example to spare.
  config["data"]["validation_fraction"] = samples < 20'000 ? 0.02 : samples < 200'000 ? 0.002 : 0.0002;
  config["eval_interval"] = samples * epochs / batch / 10;
}

// The keys that the command's flags have set.
Json stated_data_keys(const DataConfig& data) {
  const DataConfig usual;
  Json keys{{"train", data.train.front().path}};
  for (const auto& [key, member] : {std::pair("text_field", &DataConfig::text_field),
                                    {"prompt_field", &DataConfig::prompt_field},
                                    {"completion_field", &DataConfig::completion_field},
                                    {"chat_template", &DataConfig::chat_template}}) {
    if (data.*member != usual.*member) keys[key] = data.*member;
  }
  return keys;
}

}  // namespace

FineTuningRecipe fine_tuning_recipe(Job& job, const Arguments& arguments) {
  const std::string name = arguments.string("from");
  const StoredModel origin = fetch_model(job, name, ModelParts::Tokenizer);
  Config run{.model = origin.model, .init_from = name, .data = {.train = {{arguments.string("data")}}}};
  apply_data_options(arguments, run.data);

  DataSurvey data;
  const auto survey = [&] {
    const auto tokenizer = fetch_tokenizer(job, run.data, origin);
    rank_zero_first(job.world(), [&] {
      fit_vocabulary(run, *tokenizer);
      data = survey_data(run, *tokenizer, job.data_observer());
    });
  };
  try {
    survey();
  } catch (const AgreedExit&) {
    // If the data failed for another reason than the lack of a template, it fails again.
    if (!fetch_tokenizer(job, run.data, origin)->settings().chat_templates.empty()) throw;
    run.data.chat_template = kChatml;
    survey();
    job.console().notice(fmt::format("{} has no chat template, so the config gives it {}", name, kChatml));
  }

  const int64_t seq_length = choose_seq_length(data, origin.model);
  Json config{
      {"init_from", name}, {"model", {{"seq_length", seq_length}}}, {"data", stated_data_keys(run.data)}};
  if (data.longest_example > seq_length + 1) {
    config["data"]["overlong"] = "truncate";
    job.console().notice(
        fmt::format("the longest example has {} and a sample has room for {}, so the config sets "
                    "data.overlong to truncate",
                    plural(data.longest_example, "token"), format_count(seq_length + 1)));
  }
  choose_length(data, seq_length, config);
  const bool is_adapter = origin.model.lora.enabled();
  if (arguments.has("lora") && !is_adapter)
    config["lora"] = {{"r", 16}, {"alpha", 32}, {"target_modules", kAllLinear}};
  config["optimizer"] = {
      {"type", "AdamW"},
      {"params",
       {{"lr", choose_rate(origin.model, arguments.has("lora") || is_adapter)}, {"weight_decay", 0.0}}}};
  config["scheduler"] = {{"type", "WarmupCosineLR"},
                         {"params", {{"warmup_type", "linear"}, {"cos_min_ratio", 0.1}}}};
  return {config, run.model};
}

}  // namespace baton
