#include "configs/resolve.h"
#include "launcher/cli/commands/commands.h"
#include "launcher/runtime/sources.h"
#include "launcher/runtime/tokenizers.h"

namespace baton {
namespace {

ExitStatus prepare(Job& job, const Arguments& arguments) {
  Configured configured = configure(job, *arguments.settings, ModelParts::Weights);
  Config& config = configured.config;
  const auto tokenizer = fetch_tokenizer(job, config.data, configured.origin);
  together(job.world(), [&] {
    if (config.data.train.empty()) throw InputError("data.train is not set, so there is nothing to prepare.");
    resolve_vocabulary(config.model, tokenizer->vocab_size());
  });
  const Corpus corpus = fetch_corpus(job, config, *tokenizer);
  // This refuses what the run would refuse.
  together(job.world(), [&] { tokenizer_of_run(tokenizer, config, corpus.source, nullptr); });
  job.console().line("data        " + printable(corpus.train->describe()));
  if (corpus.validation) job.console().line("validation  " + printable(corpus.validation->describe()));
  return ExitStatus::Finished;
}

}  // namespace

Command prepare_command() {
  return {"prepare",
          "Fetch and tokenize a config's data ahead of a run",
          Command::Operands::Configs,
          {},
          prepare,
          Command::Span::Long};
}

}  // namespace baton
