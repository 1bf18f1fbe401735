// A byte-level BPE tokenizer, in the stages that Hugging Face's `tokenizers` has. Added tokens are found in
// the raw text. The text between them is normalised and searched for the remaining added tokens. What is left
// is split into words by the pre-tokenizer, and BPE encodes each word.

#include "data/tokenizers/bpe_tokenizer.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/checksum.h"
#include "data/tokenizers/nfc.h"
#include "data/tokenizers/unicode.h"

namespace baton {
namespace {

// The added tokens that are looked for before normalisation, or those that are looked for after it.
AddedTokenFinder finder_for(const BpeDefinition& definition, bool normalized) {
  std::vector<AddedToken> tokens;
  NfcNormalizer normalizer;
  for (const AddedToken& token : definition.added_tokens) {
    if (token.normalized != normalized) continue;
    tokens.push_back(token);
    if (normalized && definition.nfc) tokens.back().content = normalizer.normalize(token.content);
  }
  return AddedTokenFinder(std::move(tokens));
}

std::string fingerprint_of(const BpeDefinition& definition) {
  Checksum hash;
  const BpeModel& model = definition.model;
  hash.add_fields(definition.nfc, model.whole_words.size(), model.unknown, model.fuse_unknown,
                  definition.end_of_text.value_or(kNoToken), definition.begin_of_text.value_or(kNoToken));
  hash.add_fields(definition.added_tokens.size(), definition.rules.size(), model.merges.size());
  for (const AddedToken& token : definition.added_tokens) {
    // Without a normalizer, `normalized` only decides which added tokens are looked for first. That makes no
    // difference if there is only one.
    const bool normalized = token.normalized && (definition.nfc || definition.added_tokens.size() > 1);
    hash.add_fields(token.id, token.single_word, token.lstrip, token.rstrip, normalized);
  }
  for (const SplitRule& rule : definition.rules) hash.add_fields(static_cast<int>(rule.kind), rule.pattern);
  for (const Merge& merge : model.merges) hash.add_fields(merge.left, merge.right);
  for (const std::string& bytes : definition.token_bytes) hash.add_fields(bytes);
  return hash.text128();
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
    for (const Token token : tokens) {
      if (token >= 0 && token < vocab_size()) text += definition_.token_bytes[token];
    }
    return text;
  }

  int64_t vocab_size() const override { return std::ssize(definition_.token_bytes); }
  std::optional<Token> end_of_text() const override { return definition_.end_of_text; }
  std::optional<Token> begin_of_text() const override { return definition_.begin_of_text; }
  std::string_view kind() const override { return encodes_bytes(definition_) ? "bytes" : "byte-level BPE"; }
  std::string fingerprint() const override { return fingerprint_; }

 private:
  // Added tokens, normalisation, more added tokens, words, merges.
  class Pipeline final : public Encoder {
   public:
    explicit Pipeline(const BpeTokenizer& tokenizer)
        : tokenizer_(tokenizer),
          words_(tokenizer.definition_.model, tokenizer.merge_index_),
          splitter_(tokenizer.definition_.rules, [this](std::string_view word) { encode_word(word); }) {}

    void encode(std::string_view text, std::vector<Token>& tokens) override { run(text, tokens, nullptr); }

    void encode(std::string_view text, std::vector<Token>& tokens, std::vector<ByteRange>& offsets) override {
      run(text, tokens, &offsets);
    }

   private:
    void run(std::string_view text, std::vector<Token>& tokens, std::vector<ByteRange>* offsets) {
      text_ = text;
      tokens_ = &tokens;
      offsets_ = offsets;
      const auto add_token = [this](Token token, std::string_view part) {
        tokens_->push_back(token);
        if (offsets_ != nullptr) add_offsets(part);
      };
      tokenizer_.raw_tokens_.split(text, add_token, [&](std::string_view raw) {
        tokenizer_.normalized_tokens_.split(tokenizer_.definition_.nfc ? normalizer_.normalize(raw) : raw,
                                            add_token,
                                            [this](std::string_view plain) { splitter_.split(plain); });
      });
    }

    void encode_word(std::string_view word) {
      if (offsets_ == nullptr) return words_.encode(word, *tokens_);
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
    NfcNormalizer normalizer_;
    WordEncoder words_;
    PreTokenizer splitter_;
    // Of the call in progress.
    std::string_view text_;
    std::vector<Token>* tokens_ = nullptr;
    std::vector<ByteRange>* offsets_ = nullptr;
  };

  // Each stage decides from the two characters on either side of the cut, so normalisation must leave those
  // unchanged.
  bool allows_cut(std::string_view before, std::string_view after) const {
    const Character right = first_character(after);
    if (right.code == kNotUtf8) return false;  // Inside a character, or at one that is still incomplete.
    const Character left = last_character(before);
    if (!encodes_bytes(definition_) && !always_splits(definition_.rules, left.code, right.code)) return false;
    if (definition_.nfc) {
      const char32_t next =
          after.size() > right.size ? first_character(after.substr(right.size)).code : kNotUtf8;
      if (next == kNotUtf8 || !is_nfc_stable(left.code) || !is_nfc_stable(right.code) ||
          !is_nfc_stable(next)) {
        return false;
      }
    }
    return raw_tokens_.allows_cut(before, after) && normalized_tokens_.allows_cut(before, after);
  }

  BpeDefinition definition_;
  MergeIndex merge_index_;
  AddedTokenFinder raw_tokens_;
  AddedTokenFinder normalized_tokens_;
  std::string fingerprint_;
};

}  // namespace

bool encodes_bytes(const BpeDefinition& definition) {
  return definition.rules.empty() && !definition.nfc && definition.model.merges.empty() &&
         definition.model.whole_words.empty() &&
         std::ranges::equal(definition.model.byte_tokens, std::views::iota(0, 256));
}

std::shared_ptr<const Tokenizer> bpe_tokenizer(BpeDefinition definition, TokenizerSettings settings,
                                               TokenizerFiles files) {
  return std::make_shared<BpeTokenizer>(std::move(definition), std::move(settings), std::move(files));
}

}  // namespace baton
