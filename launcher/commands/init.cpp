#include <nlohmann/json.hpp>

#include "checkpointing/files.h"
#include "configs/presets.h"
#include "launcher/commands/commands.h"
#include "launcher/job.h"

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

std::string write_config(const Arguments& arguments, const Notify& notify) {
  const fs::path folder = arguments.operands.empty() ? "" : arguments.operands[0];
  const fs::path file = folder / "config.json";
  if (is_taken(file))
    throw InputError("{} already exists. Remove it, or name another folder.", file.string());

  const std::string preset = arguments.string("preset", "starter");
  auto config = nlohmann::ordered_json::parse(preset_json(preset), nullptr, true, /*ignore_comments=*/true);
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

  const int stages = config.value("/pipeline/stages"_json_pointer, 1);
  return fmt::format(
      "Wrote {}.{} To train:\n  mpirun -np {} baton {}", file.string(),
      arguments.has("data") ? "" : " Its data is random tokens, until you set data.train to your text.",
      std::max(stages, 2), shell_word(file));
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
