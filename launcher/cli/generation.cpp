#include "launcher/cli/generation.h"

#include <unistd.h>

#include "launcher/cli/data_options.h"
#include "launcher/runtime/mpirun.h"

namespace baton {

std::vector<Option> with_generation_options(std::vector<Option> own) {
  own.insert(own.end(),
             {{"system", "TEXT", "The conversation's system message"},
              {"temperature", "T", "0 is greedy (default: 1)"},
              {"top-k", "K", "Draw from the K likeliest tokens (default: all)"},
              {"top-p", "P", "Draw from the fewest tokens that have this probability together (default: 1)"},
              {"seed", "S", "The same seed gives the same text (default: 1234)"},
              kChatTemplateOption,
              kTokenizerOption,
              kBaseOption,
              kDeviceOption});
  return own;
}

GenerationOptions read_generation_options(Job& job, const Arguments& arguments, int64_t default_new_tokens) {
  GenerationOptions options;
  together(job.world(), [&] {
    options.sampling = {.temperature = arguments.number("temperature", 1, 0, 1000),
                        .top_k = arguments.integer("top-k", 0, 0, INT32_MAX),
                        .top_p = arguments.number("top-p", 1, 1e-9, 1),
                        .seed = static_cast<uint64_t>(arguments.integer("seed", 1234, 0))};
    options.max_new_tokens = arguments.integer("max-new-tokens", default_new_tokens, 0, INT32_MAX);
  });
  if (arguments.has("system")) options.system = arguments.string("system");
  return options;
}

TextPrinter::TextPrinter(Console& console)
    : console_(console), keeps_controls_(terminal_width(STDOUT_FILENO) == 0) {}

void TextPrinter::print(std::string_view piece) {
  held_ += printable(piece, keeps_controls_);
  // mpirun holds back an unfinished line too, but may then put it before the next line of stderr.
  const size_t ready = started_by_mpirun() ? held_.rfind('\n') + 1 : held_.size();
  console_.write(std::string_view(held_).substr(0, ready));
  held_.erase(0, ready);
}

}  // namespace baton
