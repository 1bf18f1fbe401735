#include "checkpointing/huggingface/export.h"

#include "base/checksum.h"
#include "configs/names.h"
#include "engine/monitor/job_log.h"
#include "launcher/cli/commands/commands.h"
#include "launcher/runtime/sources.h"
#include "launcher/runtime/tokenizers.h"
#include "launcher/runtime/weight_shapes.h"

namespace baton {
namespace {

Precision parse_dtype(const std::string& name) {
  for (const Precision precision : {Precision::Fp32, Precision::Bf16, Precision::Fp16}) {
    if (name == name_of(precision)) return precision;
  }
  throw InputError("--dtype is \"{}\", but must be fp32, bf16 or fp16.", name);
}

TokenizerFiles tokenizer_to_export(Job& job, const StoredModel& model, const std::string& name) {
  std::shared_ptr<const Tokenizer> tokenizer;
  if (name.empty()) {
    together(job.world(), [&] { tokenizer = own_tokenizer(model); });
  } else {
    tokenizer = fetch_tokenizer(job, {.tokenizer = name}, model);
  }
  if (!tokenizer) {
    job.console().notice(
        fmt::format("it is not known which tokenizer made the ids of {}, so the export has no tokenizer; "
                    "--tokenizer names one",
                    model.folder.string()));
    return {};
  }
  return tokenizer->files();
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

ExitStatus export_folder(Job& job, const Arguments& arguments) {
  Precision precision{};
  together(job.world(), [&] { precision = parse_dtype(arguments.string("dtype", "fp32")); });
  const StoredModel model = fetch_model(job, arguments.operands[0], ModelParts::Weights);
  const std::string out = arguments.string("out");
  const auto tokenizer = tokenizer_to_export(job, model, arguments.string("tokenizer"));
  const std::string architecture = on_first(job.world(), [&] {
    return export_model(model, weight_shapes, run_id_of(model), tokenizer, precision, out, job.notifier());
  });
  job.console().line(fmt::format("Wrote {}, a {} in {}.", printable(out), architecture, name_of(precision)));
  return ExitStatus::Finished;
}

}  // namespace

Command export_command() {
  return {"export",
          "Write a model as a folder that Hugging Face transformers loads",
          Command::Operands::Model,
          {{"out", "DIR", "The folder to write", /*required=*/true},
           {"dtype", "TYPE", "fp32 (the default), bf16 or fp16"},
           {"tokenizer", "T", "A tokenizer.json or a model (default: the model's own)"}},
          export_folder};
}

}  // namespace baton
