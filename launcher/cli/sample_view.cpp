#include "launcher/cli/sample_view.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/printable.h"
#include "base/units.h"
#include "data/tokenizers/fit.h"

namespace baton {
namespace {

std::string marked_text(const TokenSample& sample, int64_t begin, int64_t end, const Tokenizer& tokenizer) {
  Decoder decoder = tokenizer.decoder();
  const bool has_text = tokenizer.kind() != kNoTokenizer;
  std::string text;
  for (int64_t i = begin; i < end; ++i) {
    const bool counts = sample.counted[i] != 0;
    if (counts && (i == begin || sample.counted[i - 1] == 0)) text += "⟦";
    text +=
        has_text ? decoder.push(static_cast<Token>(sample.tokens[i])) : fmt::format(" {}", sample.tokens[i]);
    if (counts && (i + 1 == end || sample.counted[i + 1] == 0)) text += "⟧";
  }
  return printable(text + decoder.finish());
}

}  // namespace

std::string sample_text(const TokenSample& sample, int64_t number, const Tokenizer& tokenizer) {
  std::string text;
  for (size_t i = 0; i < sample.starts.size(); ++i) {
    const int64_t begin = sample.starts[i];
    const int64_t end = i + 1 < sample.starts.size() ? sample.starts[i + 1] : std::ssize(sample.tokens);
    text += fmt::format(
        "--- sample {}{}: {}, {} counted ---\n{}\n", number,
        sample.starts.size() > 1 ? fmt::format(", part {} of {}", i + 1, sample.starts.size()) : "",
        plural(end - begin, "token"),
        format_count(std::count(sample.counted.begin() + begin, sample.counted.begin() + end, 1)),
        marked_text(sample, begin, end, tokenizer));
  }
  return text;
}

std::string sample_json(const TokenSample& sample) {
  const std::vector<bool> counted(sample.counted.begin(), sample.counted.end());
  return fmt::format("{{\"ids\": {}, \"counted\": {}}}\n", sample.tokens, counted);
}

}  // namespace baton
