#include "data/samples/text_bytes.h"

#include <array>
#include <set>

namespace baton {

TextBytes::TextBytes(const Tokenizer& tokenizer) {
  if (tokenizer.kind() == "words") return;
  const std::vector<std::string>& special_texts = tokenizer.settings().special_texts;
  const std::set<std::string> special(special_texts.begin(), special_texts.end());
  for (Token id = 0; id < tokenizer.vocab_size(); ++id) {
    // The first token of a text may lose its space, so the second is measured.
    const std::string first = tokenizer.decode(std::array{id});
    const int64_t size = std::ssize(tokenizer.decode(std::array{id, id})) - std::ssize(first);
    sizes_.push_back(id == tokenizer.end_of_text() || special.contains(first) ? 0 : size);
  }
}

int64_t TextBytes::counted_in(const TokenSample& sample) const {
  int64_t bytes = 0;
  for (size_t i = 1; i < sample.tokens.size(); ++i) {
    if (sample.counted[i] != 0 && sample.tokens[i] < std::ssize(sizes_)) bytes += sizes_[sample.tokens[i]];
  }
  return bytes;
}

}  // namespace baton
