#include <nlohmann/json.hpp>
#include <numeric>

#include "base/files.h"
#include "configs/presets.h"
#include "configs/resolve.h"
#include "data/tokenizers/tokenizer.h"
#include "engine/device/memory.h"
#include "engine/plan/plan.h"
#include "launcher/cli/commands/commands.h"
#include "launcher/runtime/device.h"
#include "launcher/runtime/job.h"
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

int gpu_count() { return accelerator() == nullptr ? 0 : accelerator()->visible_gpus().gpus; }

// Suits a preset to this machine's GPUs: bf16 where they have it, and recomputation only if the model would
// not fit without it. Returns the ranks to start.
int64_t suit_to_gpus(nlohmann::ordered_json& preset) {
  constexpr double kUsableShare = 0.9;  // A plan counts only tensors.
  const Notify quiet = [](const std::string&) {};
  preset["bf16"]["enabled"] = "auto";
  preset.erase("activation_checkpointing");
  Config config = Settings::parse(preset.dump(), "the preset").to_config(quiet);

  const GpuInfo gpu = accelerator()->open(0);
  config.precision = gpu.has_bf16 ? Precision::Bf16 : Precision::Fp32;
  resolve_vocabulary(config.model, byte_tokenizer()->vocab_size());
  const int64_t replicas = std::max<int64_t>(1, gpu_count() / fewest_ranks(config));
  const int64_t ranks = fewest_ranks(config) * std::gcd(replicas, config.batch.micro_batches());
  settle_batch(config, ranks, std::nullopt, quiet);
  const Plan plan = make_plan(config, gpt_specs(config, choose_kernels(config)), ranks, quiet);
  if (static_cast<double>(plan.peak_bytes()) > kUsableShare * static_cast<double>(free_gpu_bytes(gpu.device)))
    preset["activation_checkpointing"]["mode"] = "always";
  return ranks;
}

std::string write_config(const Arguments& arguments, const Notify& notify) {
  const fs::path folder = arguments.operands.empty() ? "" : arguments.operands[0];
  const fs::path file = folder / "config.json";
  if (is_taken(file))
    throw InputError("{} already exists. Remove it, or name another folder.", file.string());

  const std::string preset = arguments.string("preset", "starter");
  auto config = nlohmann::ordered_json::parse(preset_json(preset), nullptr, true, /*ignore_comments=*/true);
  const int64_t ranks =
      gpu_count() > 0 ? suit_to_gpus(config) : std::max(config.value("/pipeline/stages"_json_pointer, 1), 2);

  // A config's paths start from the working directory, which may be this one or the new folder.
  std::string data = arguments.string("data", "synthetic");
  std::error_code absent;
  const bool is_here = arguments.has("data") && fs::exists(data, absent);
  if (!is_here && fs::path(data).has_extension() && data.find_first_of(":*?[") == std::string::npos) {
    notify(fmt::format("{} does not exist yet", data));
  }
  if (is_here && !folder.empty()) data = fs::absolute(data).lexically_normal();
  config["data"]["train"] = data;
  if (data != "synthetic" && config["model"].value("type", "") == "fairscale_lm") {
    // That benchmark has a vocabulary of its own only for random tokens; otherwise it takes the text's words.
    config["data"]["tokenizer"] = "words";
    config["model"].erase("vocab_size");
  }
  config["output_dir"] =
      (folder.empty() ? fs::path("runs") : fs::absolute(folder / "runs").lexically_normal()) / preset;

  std::string text;
  try {
    text = config.dump(2) + '\n';
  } catch (const nlohmann::json::type_error&) {
    throw InputError("the paths in a config must be UTF-8. Rename the data or the folder.");
  }
  if (!folder.empty()) make_folders(folder);
  replace_file(file, text);

  return fmt::format(
      "Wrote {}.{} To train:\n  mpirun -np {} baton {}", file.string(),
      arguments.has("data") ? "" : " Its data is random tokens, until you set data.train to your text.",
      ranks, shell_word(file));
}

ExitStatus init(Job& job, const Arguments& arguments) {
  job.console().line(
      printable(on_first(job.world(), [&] { return write_config(arguments, job.notifier()); })));
  return ExitStatus::Finished;
}

}  // namespace

Command init_command() {
  return {"init",
          "Write a starter config.json",
          Command::Operands::OptionalFolder,
          {{"preset", "NAME", "Such as pythia-70m (default: starter); a wrong name lists them all"},
           {"data", "PATH", "The text to train on (default: random tokens)"}},
          init};
}

}  // namespace baton
