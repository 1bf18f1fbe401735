#include <fmt/ranges.h>

#include "launcher/cli/commands/commands.h"
#include "launcher/runtime/tokenizers.h"

namespace baton {
namespace {

ExitStatus tokenize(Job& job, const Arguments& arguments) {
  const std::string& file = arguments.operands[0];
  const auto tokenizer =
      fetch_tokenizer(job, {.train = {{file}}, .tokenizer = arguments.string("tokenizer")}, std::nullopt);
  together(job.world(), [&] {
    if (!job.world().is_first()) return;
    const char* separator = "";
    tokenize_file(file, *tokenizer, {job.notifier()}, [&](std::span<const Token> tokens) {
      if (!tokens.empty())
        job.console().write(fmt::format("{}{}", std::exchange(separator, " "), fmt::join(tokens, " ")));
    });
    job.console().line("");
  });
  return ExitStatus::Finished;
}

}  // namespace

Command tokenize_command() {
  return {"tokenize",
          "Print a file's token ids",
          Command::Operands::File,
          {{"tokenizer", "T", "bytes (the default), words, bpe:N, a tokenizer.json or a model"}},
          tokenize};
}

}  // namespace baton
