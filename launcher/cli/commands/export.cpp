#include "checkpointing/huggingface/export.h"

#include "base/checksum.h"
#include "base/wording.h"
#include "checkpointing/gguf/export.h"
#include "checkpointing/lora/peft_export.h"
#include "configs/names.h"
#include "data/records/prompts.h"
#include "engine/monitor/job_log.h"
#include "launcher/cli/commands/commands.h"
#include "launcher/cli/loaded_model.h"
#include "launcher/runtime/sources.h"
#include "launcher/runtime/tokenizers.h"
#include "launcher/runtime/weight_shapes.h"

namespace baton {
namespace {

// The one of `choices` that --dtype names.
template <typename Type>
Type parse_dtype(const Arguments& arguments, std::initializer_list<Type> choices) {
  const std::string dtype = arguments.string("dtype", "fp32");
  std::vector<std::string_view> names;
  for (const Type choice : choices) {
    if (dtype == name_of(choice)) return choice;
    names.push_back(name_of(choice));
  }
  throw InputError("--dtype is \"{}\", but must be {}.{}", dtype, listed(names, "or"),
                   dtype == name_of(gguf::TensorType::Q8) ? " That one needs --format gguf." : "");
}

// Null if the model has none and none is named.
std::shared_ptr<const Tokenizer> tokenizer_to_export(Job& job, const StoredModel& model,
                                                     const std::string& name) {
  if (!name.empty()) return fetch_tokenizer(job, {.tokenizer = name}, model);
  std::shared_ptr<const Tokenizer> tokenizer;
  together(job.world(), [&] { tokenizer = own_tokenizer(model); });
  return tokenizer;
}

// A run is known by its folder and its first start, so a new run in the place of a deleted one is another.
// They are hashed because an export gets shared, and the path is no one else's business.
std::string run_id_of(const StoredModel& model) {
  if (!model.manifest) return "";
  const std::filesystem::path run =
      (std::filesystem::absolute(model.folder) / ".." / "..").lexically_normal();
  const std::vector<JobRecord> jobs = read_jobs(run);
  if (jobs.empty()) return "";
  return Checksum()
      .add(fmt::format("{} {:.3f}", std::filesystem::canonical(run).string(), jobs.front().started))
      .text();
}

ExitStatus export_folder(Job& job, const Arguments& arguments, bool as_adapter) {
  Precision precision{};
  together(job.world(),
           [&] { precision = parse_dtype(arguments, {Precision::Fp32, Precision::Bf16, Precision::Fp16}); });
  const StoredModel model = fetch_operand(job, arguments);
  const std::string out = arguments.string("out");
  const auto tokenizer = tokenizer_to_export(job, model, arguments.string("tokenizer"));
  if (!tokenizer) {
    job.console().notice(
        fmt::format("it is not known which tokenizer made the ids of {}, so the export has no tokenizer; "
                    "--tokenizer names one",
                    model.folder.string()));
  }
  const std::string kind = on_first(job.world(), [&]() -> std::string {
    const TokenizerFiles files = tokenizer ? tokenizer->files() : TokenizerFiles();
    if (!as_adapter)
      return export_model(model, weight_shapes, run_id_of(model), files, precision, out, job.notifier());
    export_peft(model, weight_shapes, run_id_of(model), files, precision, out, job.notifier());
    return "PEFT adapter for " + model.base->record.name;
  });
  job.console().line(printable(fmt::format("Wrote {}, a {} in {}.", out, kind, name_of(precision))));
  return ExitStatus::Finished;
}

// llama.cpp has one switch for the begin token of texts and of conversations. A run that was given a template
// is for conversations.
std::optional<Token> begin_token_to_add(const StoredModel& model, const Tokenizer& tokenizer,
                                        const Notify& notify) {
  const DataConfig rules = data_rules_of(model);
  const std::optional<Token> of_text = document_rules(rules, tokenizer).begin;
  if (!of_text || !tokenizer.settings().chat_templates.contains("default")) return of_text;
  try {
    if (PromptEncoder(tokenizer, rules).encode(user_turn("Hello.")).front() == *of_text) return of_text;
  } catch (const InputError&) {
    return of_text;  // The template cannot say.
  }
  if (model.manifest && !stored_config(model.manifest->config_json, model.folder).data.chat_template.empty())
    return std::nullopt;
  notify(
      "the chat template writes no begin token, but llama.cpp adds one; for conversations, run it with "
      "`--override-kv tokenizer.ggml.add_bos_token=bool:false`");
  return of_text;
}

gguf::ExportedTokenizer for_gguf(const Tokenizer& tokenizer, std::optional<Token> added) {
  const TokenizerSettings& settings = tokenizer.settings();
  const auto padding = settings.special_tokens.find("pad_token");
  return {.json = tokenizer.files().at(kTokenizerFile),
          .begin_token = added ? added : settings.begin_token,
          .adds_begin_token = added.has_value(),
          .end_tokens = settings.end_tokens,
          .padding_token = padding == settings.special_tokens.end() ? "" : padding->second,
          .chat_templates = settings.chat_templates};
}

ExitStatus export_gguf(Job& job, const Arguments& arguments) {
  using enum gguf::TensorType;
  gguf::TensorType type{};
  together(job.world(), [&] { type = parse_dtype(arguments, {F32, BF16, F16, Q8}); });
  const StoredModel model = fetch_operand(job, arguments);
  const std::string out = arguments.string("out");
  const auto tokenizer = tokenizer_to_export(job, model, arguments.string("tokenizer"));
  const std::string architecture = on_first(job.world(), [&] {
    if (!tokenizer) {
      throw InputError(
          "cannot export as GGUF: the file needs a tokenizer, and it is not known which made the ids of {}. "
          "Name it with --tokenizer.",
          model.folder.string());
    }
    return std::string(
        gguf::export_model(model, weight_shapes, run_id_of(model),
                           for_gguf(*tokenizer, begin_token_to_add(model, *tokenizer, job.notifier())), type,
                           out, job.notifier()));
  });
  job.console().line(fmt::format("Wrote {}, with llama.cpp's architecture {}, in {}.", printable(out),
                                 architecture, name_of(type)));
  return ExitStatus::Finished;
}

ExitStatus export_in_format(Job& job, const Arguments& arguments) {
  const std::string format = arguments.string("format", "hf");
  together(job.world(), [&] {
    if (format != "hf" && format != "peft" && format != "gguf")
      throw InputError("--format is \"{}\", but must be hf, peft or gguf.", format);
    if (!arguments.has("format") && arguments.string("out").ends_with(".gguf")) {
      throw InputError(
          "--out ends in .gguf, but the default format is a folder for transformers. Add --format gguf.");
    }
  });
  return format == "gguf" ? export_gguf(job, arguments) : export_folder(job, arguments, format == "peft");
}

}  // namespace

Command export_command() {
  return {"export",
          "Write a model for Hugging Face transformers, peft or llama.cpp",
          Command::Operands::Model,
          {{"out", "PATH", "The folder to write, or for gguf the file", /*required=*/true},
           {"format", "FORMAT", "hf (the default) or gguf, which merge any adapter, or peft"},
           {"dtype", "TYPE", "fp32 (the default), bf16 or fp16, and for gguf also q8_0"},
           kTokenizerOption,
           kBaseOption},
          export_in_format};
}

}  // namespace baton
