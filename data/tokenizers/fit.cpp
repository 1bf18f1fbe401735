#include "data/tokenizers/fit.h"

#include <algorithm>

#include "base/error.h"

namespace baton {
namespace {

class RefusingEncoder final : public Encoder {
 public:
  void encode(std::string_view, std::vector<Token>&) override {
    throw InputError(
        "the model has no tokenizer, so it cannot read text. Name the one that made its ids with "
        "data.tokenizer, or with --tokenizer.");
  }

  void encode(std::string_view text, std::vector<Token>& tokens, std::vector<ByteRange>&) override {
    encode(text, tokens);
  }
};

class NoTokenizer final : public Tokenizer {
 public:
  explicit NoTokenizer(int64_t vocab_size) : vocab_size_(vocab_size) {}

  std::unique_ptr<Encoder> encoder() const override { return std::make_unique<RefusingEncoder>(); }
  size_t safe_cut(std::string_view text) const override { return text.size(); }
  std::string decode(std::span<const Token>) const override { return {}; }
  int64_t vocab_size() const override { return vocab_size_; }
  std::optional<Token> end_of_text() const override { return std::nullopt; }
  std::optional<Token> begin_of_text() const override { return std::nullopt; }
  std::string_view kind() const override { return kNoTokenizer; }
  std::string fingerprint() const override { return std::string(kNoTokenizer); }

 private:
  int64_t vocab_size_;
};

// Such as <|reserved_special_token_3|>, which a chat model's tokenizer may rename.
bool looks_special(std::string_view text) {
  return text.size() > 2 && text.starts_with('<') && text.ends_with('>');
}

}  // namespace

std::shared_ptr<const Tokenizer> no_tokenizer(int64_t vocab_size) {
  return std::make_shared<NoTokenizer>(vocab_size);
}

bool could_fill(const Tokenizer& tokenizer, int64_t rows) {
  constexpr int64_t kUsualPadding = 1024;  // 128 rows for each of eight tensor ranks.
  const int64_t padding = rows - tokenizer.vocab_size();
  return padding < tokenizer.vocab_size() && padding <= std::max(kUsualPadding, rows / 16);
}

std::optional<std::string> vocabulary_conflict(const Tokenizer& own, const Tokenizer& other) {
  for (Token id = 0; id < own.vocab_size(); ++id) {
    const std::string learnt = own.decode({&id, 1});
    const std::string given = other.decode({&id, 1});
    if (learnt == given || learnt.empty()) continue;
    if (looks_special(learnt) && (given.empty() || looks_special(given))) continue;
    return given.empty()
               ? fmt::format("it lacks id {}, which the model has learnt as {:?}", id, learnt)
               : fmt::format("its id {} is {:?}, which the model has learnt as {:?}", id, given, learnt);
  }
  return std::nullopt;
}

}  // namespace baton
