#include "data/tokenizers/bpe_trainer.h"

#include <algorithm>

#include "base/error.h"
#include "data/tokenizers/bpe_merges.h"
#include "data/tokenizers/byte_alphabet.h"
#include "data/tokenizers/files/source.h"
#include "data/tokenizers/json_writer.h"
#include "data/tokenizers/scanners.h"
#include "data/tokenizers/word_counts.h"

namespace baton {
namespace {

// A longer word is counted in pieces. That bounds the work of a merge, and the length of a token.
constexpr size_t kLongestCountedWord = 256;

// GPT-2 numbers the bytes in the order of the characters that spell them.
std::array<Token, 256> gpt2_byte_tokens() {
  std::array<Token, 256> tokens{};
  for (size_t byte = 0; byte < tokens.size(); ++byte) {
    const auto is_lower = [&](char32_t other) { return other < kByteAlphabet[byte]; };
    tokens[byte] = static_cast<Token>(std::ranges::count_if(kByteAlphabet, is_lower));
  }
  return tokens;
}

std::shared_ptr<const Tokenizer> tokenizer_with(const std::vector<Merge>& merges) {
  constexpr std::string_view kByteLevel =
      R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true})";
  const std::array<Token, 256> byte_tokens = gpt2_byte_tokens();
  std::vector<std::string> vocabulary(byte_tokens.size());
  for (size_t byte = 0; byte < byte_tokens.size(); ++byte)
    append_utf8(kByteAlphabet[byte], vocabulary[byte_tokens[byte]]);
  nlohmann::json pairs = nlohmann::json::array();
  for (const Merge& merge : merges) {
    pairs.push_back(vocabulary[merge.left] + ' ' + vocabulary[merge.right]);
    vocabulary.push_back(vocabulary[merge.left] + vocabulary[merge.right]);
  }
  vocabulary.emplace_back(kEndOfText);
  nlohmann::json end = tokenizer_files::added_token_entry(vocabulary.back(), /*special=*/true);
  end["id"] = vocabulary.size() - 1;
  return parse_learnt_tokenizer(
      write_tokenizer_json({.added_tokens = fmt::format("[{}]", end.dump()),
                            .pre_tokenizer = kByteLevel,
                            .decoder = kByteLevel,
                            .model_members = fmt::format(R"("type": "BPE", "merges": {})", pairs.dump())},
                           vocabulary));
}

class BpeTrainer final : public TokenizerTrainer {
 public:
  BpeTrainer(int64_t size, size_t word_bytes) : size_(size), words_(word_bytes) {}

  // An end-of-text token in the text will be encoded as that token, so no merge is spent on it.
  void add(std::string_view text) override {
    for (size_t end = 0; (end = text.find(kEndOfText)) != std::string_view::npos;) {
      count_words(text.substr(0, end));
      text.remove_prefix(end + kEndOfText.size());
    }
    count_words(text);
  }

  size_t safe_cut(std::string_view text) const override { return untrained_->safe_cut(text); }

  std::shared_ptr<const Tokenizer> finish(const std::function<void()>& on_progress) override {
    const std::vector<Merge> merges =
        learn_merges(std::move(words_).take(), gpt2_byte_tokens(), size_ - kMinBpeSize, on_progress);
    if (const int64_t most = kMinBpeSize + std::ssize(merges); most < size_) {
      throw InputError(
          "the text is too small to fill the tokenizer \"bpe:{0}\": with {1} ids, each of its words is "
          "already one token. Use \"bpe:{1}\" or less, or give more text.",
          size_, most);
    }
    return tokenizer_with(merges);
  }

 private:
  void count_words(std::string_view text) {
    while (!text.empty()) {
      const std::string_view word = text.substr(0, gpt2_length(text));
      for (size_t at = 0; at + 1 < word.size(); at += kLongestCountedWord)  // One byte has no pair.
        words_.add(word.substr(at, kLongestCountedWord));
      text.remove_prefix(word.size());
    }
  }

  int64_t size_;
  WordCounts words_;
  std::shared_ptr<const Tokenizer> untrained_ = tokenizer_with({});
};

}  // namespace

std::unique_ptr<TokenizerTrainer> bpe_trainer(int64_t size, size_t word_bytes) {
  return std::make_unique<BpeTrainer>(size, word_bytes);
}

}  // namespace baton
