#include "data/tokenizers/word_tokenizer.h"

#include <algorithm>
#include <utility>

#include "base/checksum.h"
#include "base/error.h"
#include "data/tokenizers/bpe.h"
#include "data/tokenizers/json_writer.h"
#include "data/tokenizers/unicode.h"

namespace baton {
namespace {

bool is_separator(char32_t code) {
  return class_of(code) == CharClass::Space || code == ';' || code == ':' || (code >= 0x1C && code <= 0x1F);
}

// Each of these is a word by itself.
bool is_punctuation(char32_t code) {
  return code == '\'' || code == '.' || code == ',' || code == '(' || code == ')' || code == '!' ||
         code == '?';
}

// Does what kWordNormalizer and kWordPreTokenizer say.
class WordSplitter {
 public:
  // With `trace`, `emit` may ask for the `origin` of its word.
  template <typename Emit>
  void split(std::string_view text, Emit emit, bool trace = false) {
    normalize(text, trace);
    const std::string_view plain = normalized_;
    size_t begin = 0;
    for (size_t at = 0; at < plain.size();) {
      const auto [code, size] = first_character(plain.substr(at));
      if (const bool punctuation = is_punctuation(code); punctuation || is_separator(code)) {
        if (begin < at) emit(plain.substr(begin, at - begin));
        if (punctuation) emit(plain.substr(at, size));
        begin = at + size;
      }
      at += size;
    }
    if (begin < plain.size()) emit(plain.substr(begin));
  }

  ByteRange origin(std::string_view word) const {
    const size_t at = word.data() - normalized_.data();
    return {origins_[at].begin, origins_[at + word.size() - 1].end};
  }

 private:
  void normalize(std::string_view text, bool trace) {
    constexpr std::string_view kLineBreak = "<br />";
    normalized_.clear();
    origins_.clear();
    size_t replaced = 0;  // The space that a line break leaves is no part of another.
    for (size_t at = 0; at < text.size();) {
      const auto [code, size] = first_character(text.substr(at));
      at += size;
      if (code >= 0x80) {
        append_lowercase(code == kNotUtf8 ? U'\uFFFD' : code, normalized_);
      } else if (code != '"') {
        normalized_ += static_cast<char>(code >= 'A' && code <= 'Z' ? code - 'A' + 'a' : code);
      }
      if (code == '>' && std::string_view(normalized_).substr(replaced).ends_with(kLineBreak)) {
        replaced = normalized_.replace(normalized_.size() - kLineBreak.size(), kLineBreak.size(), " ").size();
      }
      if (trace) origins_.resize(normalized_.size(), {at - size, at});
    }
  }

  std::string normalized_;
  std::vector<ByteRange> origins_;  // By byte of `normalized_`.
};

class WordTokenizer final : public Tokenizer {
 public:
  WordTokenizer(std::vector<std::string> words, TokenizerSettings settings, TokenizerFiles files)
      : Tokenizer(std::move(settings), std::move(files)), words_(std::move(words)) {
    Checksum hash;
    for (Token id = 0; id < std::ssize(words_); ++id) {
      ids_.emplace(words_[id], id);
      hash.add_fields(words_[id]);
    }
    const auto unknown = ids_.find(kUnknownWord);
    if (unknown == ids_.end()) throw InputError("the vocabulary lacks \"{}\"", kUnknownWord);
    unknown_ = unknown->second;
    fingerprint_ = hash.text128();
  }

  std::unique_ptr<Encoder> encoder() const override { return std::make_unique<Lookup>(*this); }

  size_t safe_cut(std::string_view text) const override {
    for (; !text.empty(); text.remove_suffix(1)) {
      const bool maybe_line_break = text.ends_with("r ") || text.ends_with("R ") || text.ends_with("\" ");
      const char32_t last = last_character(text).code;
      if (is_punctuation(last) || (is_separator(last) && !maybe_line_break)) break;
    }
    return text.size();
  }

  // Every word comes after a space, so that a continuation can follow its prompt directly.
  std::string decode(std::span<const Token> tokens) const override {
    std::string text;
    for (const Token token : tokens) {
      if (token >= 0 && token < vocab_size()) text.append(" ").append(words_[token]);
    }
    return text;
  }

  int64_t vocab_size() const override { return std::ssize(words_); }
  std::optional<Token> end_of_text() const override { return std::nullopt; }
  std::optional<Token> begin_of_text() const override { return std::nullopt; }
  std::string_view kind() const override { return "words"; }
  std::string fingerprint() const override { return fingerprint_; }

 private:
  class Lookup final : public Encoder {
   public:
    explicit Lookup(const WordTokenizer& tokenizer) : tokenizer_(tokenizer) {}

    void encode(std::string_view text, std::vector<Token>& tokens) override {
      splitter_.split(text, [&](std::string_view word) { tokens.push_back(id_of(word)); });
    }

    void encode(std::string_view text, std::vector<Token>& tokens, std::vector<ByteRange>& offsets) override {
      const auto add = [&](std::string_view word) {
        tokens.push_back(id_of(word));
        offsets.push_back(splitter_.origin(word));
      };
      splitter_.split(text, add, /*trace=*/true);
    }

   private:
    Token id_of(std::string_view word) const {
      const auto known = tokenizer_.ids_.find(word);
      return known == tokenizer_.ids_.end() ? tokenizer_.unknown_ : known->second;
    }

    const WordTokenizer& tokenizer_;
    WordSplitter splitter_;
  };

  std::vector<std::string> words_;
  TextMap<Token> ids_;
  Token unknown_ = 0;
  std::string fingerprint_;
};

}  // namespace

std::shared_ptr<const Tokenizer> word_tokenizer(std::vector<std::string> words, TokenizerSettings settings,
                                                TokenizerFiles files) {
  return std::make_shared<WordTokenizer>(std::move(words), std::move(settings), std::move(files));
}

struct WordCounter::Counts {
  WordSplitter splitter;
  TextMap<int64_t> of_word;
};

WordCounter::WordCounter() : counts_(std::make_unique<Counts>()) {}
WordCounter::~WordCounter() = default;

void WordCounter::add(std::string_view text) {
  counts_->splitter.split(text, [&](std::string_view word) {
    auto count = counts_->of_word.find(word);
    if (count == counts_->of_word.end()) count = counts_->of_word.emplace(word, 0).first;
    ++count->second;
  });
}

std::shared_ptr<const Tokenizer> WordCounter::tokenizer() const {
  std::vector<std::pair<int64_t, std::string_view>> order;  // The commonest first, and then by spelling.
  for (const auto& [word, count] : counts_->of_word) {
    if (word != kUnknownWord) order.emplace_back(-count, word);
  }
  std::sort(order.begin(), order.end());
  std::vector<std::string> words{std::string(kUnknownWord)};
  for (const auto& entry : order) words.emplace_back(entry.second);
  TokenizerFiles files = plain_files(write_tokenizer_json(
      {.normalizer = kWordNormalizer,
       .pre_tokenizer = kWordPreTokenizer,
       .model_members = fmt::format(R"("type": "WordLevel", "unk_token": "{}")", kUnknownWord)},
      words));
  return word_tokenizer(std::move(words), {}, std::move(files));
}

}  // namespace baton
