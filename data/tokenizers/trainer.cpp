#include "data/tokenizers/trainer.h"

#include <charconv>

#include "base/error.h"
#include "base/wording.h"
#include "data/tokenizers/bpe_trainer.h"
#include "data/tokenizers/files/source.h"

namespace baton {
namespace {

constexpr std::string_view kWordsName = "words";
constexpr std::string_view kBpePrefix = "bpe:";

class WordTrainer final : public TokenizerTrainer {
 public:
  void add(std::string_view text) override { counter_.add(text); }
  size_t safe_cut(std::string_view text) const override { return untrained_->safe_cut(text); }
  std::shared_ptr<const Tokenizer> finish(const std::function<void()>& /*on_progress*/) override {
    return counter_.tokenizer();
  }

 private:
  WordCounter counter_;
  std::shared_ptr<const Tokenizer> untrained_ = counter_.tokenizer();
};

}  // namespace

bool is_learnt(std::string_view name) { return name == kWordsName || name.starts_with(kBpePrefix); }

std::optional<int64_t> learnt_bpe_size(std::string_view name) {
  if (!name.starts_with(kBpePrefix)) return std::nullopt;
  const char* end = name.data() + name.size();
  int64_t size = 0;
  const auto [rest, error] = std::from_chars(name.data() + kBpePrefix.size(), end, size);
  if (error != std::errc() || rest != end || size < kMinBpeSize || size > kMaxBpeSize) {
    throw InputError(
        "the tokenizer \"{}\" needs a whole number of ids from {} to {}, as in \"bpe:4096\". The bytes take "
        "256 of them, and {} takes one.",
        excerpt(name), kMinBpeSize, kMaxBpeSize, kEndOfText);
  }
  return size;
}

std::unique_ptr<TokenizerTrainer> tokenizer_trainer(std::string_view name) {
  if (const auto size = learnt_bpe_size(name)) return bpe_trainer(*size);
  return std::make_unique<WordTrainer>();
}

bool matches_learnt(const Tokenizer& tokenizer, std::string_view name) {
  const auto size = learnt_bpe_size(name);
  if (!size) return tokenizer.kind() == kWordsName;
  return tokenizer.kind() == "byte-level BPE" && tokenizer.end_of_text() == *size - 1;
}

std::shared_ptr<const Tokenizer> parse_learnt_tokenizer(std::string tokenizer_json) {
  return tokenizer_files::build_tokenizer({.text = std::move(tokenizer_json)});
}

}  // namespace baton
