// A BPE tokenizer, in the stages that Hugging Face's `tokenizers` has. Added tokens are found in
// the raw text. The text between them is normalised and searched for the remaining added tokens. What is left
// is split into words by the pre-tokenizer, and BPE encodes each word.

#include "data/tokenizers/bpe_tokenizer.h"

#include <utility>

#include "data/tokenizers/unicode.h"

namespace baton {
namespace {

// The added tokens that are looked for before normalisation, or those that are looked for after it.
AddedTokenFinder finder_for(const BpeDefinition& definition, bool normalized) {
  std::vector<AddedToken> tokens;
  Normalizer normalizer(definition.normalizer);
  for (const AddedToken& token : definition.added_tokens) {
    if (token.normalized != normalized) continue;
    tokens.push_back(token);
    if (normalized) tokens.back().content = normalizer.normalize(token.content);
    if (tokens.back().content.empty()) tokens.pop_back();
  }
  return AddedTokenFinder(std::move(tokens));
}

class BpeTokenizer final : public Tokenizer {
 public:
  BpeTokenizer(BpeDefinition definition, TokenizerSettings settings, TokenizerFiles files)
      : Tokenizer(std::move(settings), std::move(files)),
        definition_(std::move(definition)),
        merge_index_(definition_.model.merges),
        raw_tokens_(finder_for(definition_, false)),
        normalized_tokens_(finder_for(definition_, true)),
        fingerprint_(fingerprint_of(definition_)) {}

  std::unique_ptr<Encoder> encoder() const override { return std::make_unique<Pipeline>(*this); }

  size_t safe_cut(std::string_view text) const override {
    for (size_t cut = text.size(); cut-- > 1;) {
      if (allows_cut(text.substr(0, cut), text.substr(cut))) return cut;
    }
    return 0;
  }

  std::string decode(std::span<const Token> tokens) const override {
    std::string text;
    bool is_first = true;
    for (const Token token : tokens) {
      if (token < 0 || token >= vocab_size()) continue;
      if (!definition_.model.by_character) {
        text += definition_.token_bytes[token];
      } else {
        text +=
            (std::exchange(is_first, false) ? definition_.first_token_texts : definition_.token_texts)[token];
      }
    }
    return text;
  }

  int64_t vocab_size() const override { return std::ssize(definition_.token_bytes); }
  std::optional<Token> end_of_text() const override { return definition_.end_of_text; }
  std::optional<Token> begin_of_text() const override { return definition_.begin_of_text; }
  std::string_view kind() const override {
    if (definition_.model.by_character) return "SentencePiece BPE";
    return encodes_bytes(definition_) ? "bytes" : "byte-level BPE";
  }
  std::string fingerprint() const override { return fingerprint_; }

 private:
  // Added tokens, normalisation, more added tokens, words, merges.
  class Pipeline final : public Encoder {
   public:
    explicit Pipeline(const BpeTokenizer& tokenizer)
        : tokenizer_(tokenizer),
          normalizer_(tokenizer.definition_.normalizer),
          words_(tokenizer.definition_.model, tokenizer.merge_index_),
          splitter_(tokenizer.definition_.rules, [this](std::string_view word) {
            offsets_ == nullptr ? words_.encode(word, *tokens_) : encode_with_offsets(word);
          }) {}

    void encode(std::string_view text, std::vector<Token>& tokens) override { run(text, tokens, nullptr); }

    void encode(std::string_view text, std::vector<Token>& tokens, std::vector<ByteRange>& offsets) override {
      run(text, tokens, &offsets);
    }

    void encode_rest(std::string_view text, std::vector<Token>& tokens) override {
      run(text, tokens, nullptr, Place::AfterCut);
    }

   private:
    using Place = PreTokenizer::Place;

    void run(std::string_view text, std::vector<Token>& tokens, std::vector<ByteRange>* offsets,
             Place place = Place::Start) {
      text_ = text;
      tokens_ = &tokens;
      offsets_ = offsets;
      const auto add_token = [this](Token token, std::string_view part) {
        tokens_->push_back(token);
        if (offsets_ != nullptr) add_offsets(part);
      };
      const auto add_plain = [&](std::string_view plain) {
        splitter_.split(plain, normalizer_.origin(plain).data() == text_.data() ? place : Place::Later);
      };
      tokenizer_.raw_tokens_.split(text, add_token, [&](std::string_view raw) {
        const bool is_rest = place == Place::AfterCut && raw.data() == text.data();
        tokenizer_.normalized_tokens_.split(normalizer_.normalize(raw, is_rest), add_token, add_plain);
      });
    }

    void encode_with_offsets(std::string_view word) {
      const size_t first = tokens_->size();
      words_.encode(word, *tokens_);
      for (const Token token : std::span(*tokens_).subspan(first)) {
        add_offsets(splitter_.origin(words_.take(word, token)));
      }
    }

    void add_offsets(std::string_view part) {
      offsets_->push_back(character_range(text_, normalizer_.origin(part)));
    }

    const BpeTokenizer& tokenizer_;
    Normalizer normalizer_;
    WordEncoder words_;
    PreTokenizer splitter_;
    // Of the call in progress.
    std::string_view text_;
    std::vector<Token>* tokens_ = nullptr;
    std::vector<ByteRange>* offsets_ = nullptr;
  };

  // Each stage decides from the characters on either side of the cut, as the stages before it have left them.
  bool allows_cut(std::string_view before, std::string_view after) const {
    const Character right = first_character(after);
    if (right.code == kNotUtf8) return false;  // Inside a character, or at one that is still incomplete.
    const char32_t left = last_character(before).code;
    CutCharacters around{
        left, right.code,
        after.size() > right.size ? first_character(after.substr(right.size)).code : kNotUtf8};
    if (!normalize_around_cut(definition_.normalizer, around)) return false;

    CutCharacters in_word = around;
    const Boundary boundary = boundary_between(definition_.rules, in_word[0], in_word[1]);
    if (boundary == Boundary::Unknown) return false;
    if (boundary == Boundary::Never && !definition_.model.separates(in_word[0], in_word[1]) &&
        !encodes_bytes(definition_))
      return false;

    std::string new_left;
    std::string new_right;
    if (around[0] != left) append_utf8(around[0], new_left);
    append_utf8(around[1], new_right);
    const auto allows = [&](const AddedTokenFinder& tokens, std::string_view first, std::string_view second) {
      return tokens.allows_cut(first, second) &&
             !(prepends_after_tokens(definition_) && tokens.could_end(first));
    };
    return allows(raw_tokens_, before, after) &&
           allows(normalized_tokens_, new_left.empty() ? before : new_left, new_right);
  }

  BpeDefinition definition_;
  MergeIndex merge_index_;
  AddedTokenFinder raw_tokens_;
  AddedTokenFinder normalized_tokens_;
  std::string fingerprint_;
};

}  // namespace

std::shared_ptr<const Tokenizer> bpe_tokenizer(BpeDefinition definition, TokenizerSettings settings,
                                               TokenizerFiles files) {
  return std::make_shared<BpeTokenizer>(std::move(definition), std::move(settings), std::move(files));
}

}  // namespace baton
