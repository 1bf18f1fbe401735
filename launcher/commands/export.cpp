#include "checkpointing/export.h"

#include "checkpointing/checksum.h"
#include "configs/names.h"
#include "engine/monitor/job_log.h"
#include "launcher/commands/commands.h"
#include "launcher/sources.h"

namespace baton {
namespace {

Precision parse_dtype(const std::string& name) {
  for (const Precision precision : {Precision::Fp32, Precision::Bf16, Precision::Fp16}) {
    if (name == name_of(precision)) return precision;
  }
  throw InputError("--dtype is \"{}\", but must be fp32, bf16 or fp16.", name);
}

std::optional<ExportedTokenizer> tokenizer_to_export(const StoredModel& model, const Notify& notify) {
  if (!is_taken(model.folder / "tokenizer.json")) {
    notify(fmt::format("{} has no tokenizer.json, so the export has no tokenizer", model.folder.string()));
    return std::nullopt;
  }
  const auto tokenizer = load_tokenizer(model.folder);
  return ExportedTokenizer{tokenizer->json(), tokenizer->config_json(), tokenizer->begin_of_text(),
                           tokenizer->end_of_text()};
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
  const std::string architecture = on_first(job.world(), [&] {
    return export_model(model, run_id_of(model), tokenizer_to_export(model, job.notifier()), precision, out,
                        job.notifier());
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
           {"dtype", "TYPE", "fp32 (the default), bf16 or fp16"}},
          export_folder};
}

}  // namespace baton
