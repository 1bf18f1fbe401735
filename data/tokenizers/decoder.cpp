// Streams the text of generated tokens, holding back the bytes of a character until all have come.

#include <algorithm>

#include "data/tokenizers/tokenizer.h"
#include "data/tokenizers/unicode.h"

namespace baton {
namespace {

constexpr std::string_view kReplacement = "\uFFFD";

// How many bytes at the start of `text`, which is no whole character, could be the start of one.
size_t incomplete_length(std::string_view text) {
  for (size_t size = std::min<size_t>(text.size(), 3); size > 0; --size) {
    for (const char* rest : {"\x80\x80\x80", "\xBF\xBF\xBF"}) {
      if (first_character(std::string(text.substr(0, size)) + rest).size > size) return size;
    }
  }
  return 0;
}

}  // namespace

Decoder::Decoder(const Tokenizer& tokenizer, std::span<const Token> prompt) : tokenizer_(&tokenizer) {
  constexpr size_t kLongestCharacter = 4;
  for (const Token token : prompt.last(std::min(prompt.size(), kLongestCharacter))) push(token);
}

std::string Decoder::push(Token token) {
  if (token < 0 || token >= tokenizer_->vocab_size()) return "";
  const size_t known = tokenizer_->decode(context_).size();
  context_.push_back(token);
  pending_.append(tokenizer_->decode(context_), known);
  context_ = {token};

  std::string text;
  while (!pending_.empty()) {
    const size_t valid = utf8_prefix(pending_);
    text.append(pending_, 0, valid);
    pending_.erase(0, valid);
    const size_t incomplete = incomplete_length(pending_);
    if (incomplete == pending_.size()) break;
    text += kReplacement;
    pending_.erase(0, std::max<size_t>(incomplete, 1));
  }
  return text;
}

std::string Decoder::finish() { return std::exchange(pending_, {}).empty() ? "" : std::string(kReplacement); }

}  // namespace baton
