#include <nlohmann/json.hpp>
#include <numeric>

#include "base/files.h"
#include "configs/presets.h"
#include "configs/resolve.h"
#include "data/tokenizers/tokenizer.h"
#include "engine/device/memory.h"
#include "engine/plan/plan.h"
#include "engine/plan/search.h"
#include "launcher/cli/commands/commands.h"
#include "launcher/cli/data_options.h"
#include "launcher/cli/fine_tuning_recipe.h"
#include "launcher/runtime/device.h"
#include "launcher/runtime/job.h"
#include "launcher/runtime/machine.h"
#include "layers/gpt.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// As one word for a shell.
std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '/' || c == '.' || c == '_' || c == '-';
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? "'\\''" : std::string(1, c);
  return word + "'";
}

void quiet(const std::string&) {}

int gpu_count() { return accelerator() == nullptr ? 0 : accelerator()->visible_gpus().gpus; }

// A config that is being written, with the model that it starts from if there is one.
struct Draft {
  nlohmann::ordered_json json;
  std::optional<ModelConfig> base;
  std::string run_name;
  int64_t ranks = 1;

  Config typed() const {
    Config config = Settings::parse(json.dump(), "the new config").to_config(quiet, base);
    resolve_vocabulary(config.model, base ? base->vocab_size : byte_tokenizer()->vocab_size());
    return config;
  }
};

// Turns on recomputation, and then holds the base of an adapter in fewer bits, only if the model would not
// fit into `free_bytes` otherwise.
void fit_into_memory(Draft& draft, Precision precision, int64_t free_bytes, const Notify& notify) {
  const auto fits = [&] {
    Config config = draft.typed();
    config.precision = precision;
    settle_precision(config);
    settle_batch(config, draft.ranks, std::nullopt, quiet);
    const Plan plan = make_plan(config, gpt_specs(config, choose_kernels(config)), draft.ranks, quiet);
    return free_bytes == 0 || plan.peak_bytes() <= usable_memory(free_bytes);
  };
  draft.json["bf16"]["enabled"] = "auto";
  draft.json.erase("activation_checkpointing");
  if (fits()) return;
  draft.json["activation_checkpointing"]["mode"] = "always";
  for (const char* dtype : {"bf16", "nf4"}) {
    if (draft.typed().model.lora.enabled() && !fits()) draft.json["lora"]["base_dtype"] = dtype;
  }
  if (!fits())
    notify(
        "this model does not fit this machine as the config stands; `baton plan --search` finds layouts that "
        "do");
}

void suit_to_gpus(Draft& draft, const Notify& notify) {
  const Config config = draft.typed();
  const int64_t replicas = std::max<int64_t>(1, gpu_count() / fewest_ranks(config));
  draft.ranks = fewest_ranks(config) * std::gcd(replicas, config.batch.micro_batches());
  const GpuInfo gpu = accelerator()->open(0);
  fit_into_memory(draft, gpu.has_bf16 ? Precision::Bf16 : Precision::Fp32, free_gpu_bytes(gpu.device),
                  notify);
}

Draft from_preset(const Arguments& arguments) {
  const std::string preset = arguments.string("preset", "starter");
  Draft draft{
      .json = nlohmann::ordered_json::parse(preset_json(preset), nullptr, true, /*ignore_comments=*/true),
      .run_name = preset};
  draft.ranks = std::max(draft.json.value("/pipeline/stages"_json_pointer, 1), 2);
  return draft;
}

fs::path folder_of(const Arguments& arguments) {
  return arguments.operands.empty() ? "" : arguments.operands[0];
}

void check_flags(const Arguments& arguments) {
  if (const fs::path file = folder_of(arguments) / "config.json"; is_taken(file))
    throw InputError("{} already exists. Remove it, or name another folder.", file.string());
  if (arguments.has("from") && arguments.has("preset"))
    throw InputError("--from and --preset each give the model. Give one of them.");
  if (arguments.has("from") && !arguments.has("data"))
    throw InputError("--from chooses the run's sizes from its data. Add --data PATH.");
  if (arguments.has("lora") && !arguments.has("from"))
    throw InputError("--lora adapts a model. Name one with --from.");
  for (const Option& option :
       {kTextFieldOption, kPromptFieldOption, kCompletionFieldOption, kChatTemplateOption}) {
    if (arguments.has(option.name) && !arguments.has("from"))
      throw InputError("--{} needs --from. For a preset, set the key in the config's \"data\".", option.name);
  }
}

std::string write_config(Draft draft, const Arguments& arguments, const Notify& notify) {
  const fs::path folder = folder_of(arguments);
  const fs::path file = folder / "config.json";
  if (gpu_count() > 0) {
    suit_to_gpus(draft, notify);
  } else if (draft.base) {
    fit_into_memory(draft, Precision::Auto, available_memory(), notify);
  }

  nlohmann::ordered_json& config = draft.json;
  const std::string data = arguments.string("data", "synthetic");
  std::error_code absent;
  if (!fs::exists(data, absent) && fs::path(data).has_extension() &&
      data.find_first_of(":*?[") == std::string::npos)
    notify(fmt::format("{} does not exist yet", data));
  config["data"]["train"] = data;
  // A config's paths start from the working directory, which may be this one or the new folder.
  for (const auto& key :
       {"/data/train"_json_pointer, "/data/chat_template"_json_pointer, "/init_from"_json_pointer}) {
    const std::string path = config.value(key, "");
    if (!folder.empty() && fs::exists(path, absent)) config[key] = fs::absolute(path).lexically_normal();
  }
  if (data != "synthetic" && config["model"].value("type", "") == "fairscale_lm") {
    // That benchmark has a vocabulary of its own only for random tokens; otherwise it takes the text's words.
    config["data"]["tokenizer"] = "words";
    config["model"].erase("vocab_size");
  }
  config["output_dir"] =
      (folder.empty() ? fs::path("runs") : fs::absolute(folder / "runs").lexically_normal()) / draft.run_name;

  std::string text;
  try {
    text = config.dump(2) + '\n';
  } catch (const nlohmann::json::type_error&) {
    throw InputError("the paths in a config must be UTF-8. Rename the data or the folder.");
  }
  if (!folder.empty()) make_folders(folder);
  replace_file(file, text);

  return fmt::format(
      "Wrote {}.{} To train:\n  baton {}{}", file.string(),
      arguments.has("data") ? "" : " Its data is random tokens, until you set data.train to your text.",
      draft.base && draft.ranks == 1 ? "" : fmt::format("launch -np {} ", draft.ranks), shell_word(file));
}

ExitStatus init(Job& job, const Arguments& arguments) {
  on_first(job.world(), [&] {
    check_flags(arguments);
    return "";
  });
  std::optional<FineTuningRecipe> recipe;
  if (arguments.has("from")) recipe = fine_tuning_recipe(job, arguments);
  job.console().line(printable(on_first(job.world(), [&] {
    return write_config(recipe ? Draft{recipe->config, recipe->base, "tuned"} : from_preset(arguments),
                        arguments, job.notifier());
  })));
  return ExitStatus::Finished;
}

}  // namespace

Command init_command() {
  return {"init",
          "Write a starter config.json",
          Command::Operands::OptionalFolder,
          {{"preset", "NAME", "Such as pythia-70m (default: starter); a wrong name lists them all"},
           {"from", "MODEL", "Fine-tune this model, with sizes and a rate that suit it and the data"},
           {"lora", "", "With --from: train low-rank adapters, and not the whole model"},
           {"data", "PATH", "What to train on (default: random tokens)"},
           kTextFieldOption,
           kPromptFieldOption,
           kCompletionFieldOption,
           kChatTemplateOption},
          init};
}

}  // namespace baton
