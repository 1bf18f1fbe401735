#pragma once

// What `baton generate` and `baton chat` share.

#include <vector>

#include "launcher/cli/loaded_model.h"
#include "layers/sampling.h"

namespace baton {

struct GenerationOptions {
  SamplingOptions sampling;
  int64_t max_new_tokens = 0;
  std::optional<std::string> system;
};

// A command's own flags, followed by those of GenerationOptions and of its model.
std::vector<Option> with_generation_options(std::vector<Option> own);

GenerationOptions read_generation_options(Job& job, const Arguments& arguments, int64_t default_new_tokens);

// Prints a model's text as it comes. Control characters are text in a file, but not on a terminal.
class TextPrinter {
 public:
  explicit TextPrinter(Console& console);

  void print(std::string_view piece);
  void end_line() { print("\n"); }

 private:
  Console& console_;
  bool keeps_controls_;
  std::string held_;
};

}  // namespace baton
