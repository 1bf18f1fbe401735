#include "launcher/cli/commands/commands.h"
#include "launcher/cli/sample_view.h"
#include "launcher/runtime/sources.h"
#include "launcher/runtime/tokenizers.h"

namespace baton {
namespace {

ExitStatus prepare(Job& job, const Arguments& arguments) {
  int64_t shown = 0;
  together(job.world(), [&] {
    shown = arguments.integer("show", 0, 0);
    if (arguments.has("json") && !arguments.has("show"))
      throw InputError("--json prints the samples of --show. Add --show N.");
  });
  Configured configured = configure(job, *arguments.settings, ModelParts::Weights);
  Config& config = configured.config;
  auto tokenizer = fetch_tokenizer(job, config.data, configured.origin);
  together(job.world(), [&] {
    if (config.data.train.empty()) throw InputError("data.train is not set, so there is nothing to prepare.");
    fit_vocabulary(config, *tokenizer);
  });
  const Corpus corpus = fetch_corpus(job, config, *tokenizer);
  // This refuses what the run would refuse.
  together(job.world(), [&] { tokenizer = tokenizer_of_run(tokenizer, config, corpus.source, nullptr); });

  job.pause_timeout(true);  // The samples may go to a pager.
  const auto samples = corpus.train->unshuffled();
  together(job.world(), [&] {
    for (int64_t i = 0; i < std::min(shown, samples->size()); ++i) {
      const TokenSample sample = samples->sample(i);
      job.console().write(arguments.has("json") ? sample_json(sample)
                                                : sample_text(sample, i + 1, *tokenizer));
    }
  });
  if (arguments.has("json")) return ExitStatus::Finished;
  job.console().line("data        " + printable(corpus.train->describe()));
  if (corpus.validation) job.console().line("validation  " + printable(corpus.validation->describe()));
  return ExitStatus::Finished;
}

}  // namespace

Command prepare_command() {
  return {"prepare",
          "Fetch and tokenize a config's data ahead of a run",
          Command::Operands::Configs,
          {{"show", "N", "Print the first N samples, with the tokens that count between ⟦ and ⟧"},
           {"json", "", "Print only those samples, as a line of JSON each"}},
          prepare,
          Command::Span::Long};
}

}  // namespace baton
