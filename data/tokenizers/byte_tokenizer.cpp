#include "data/tokenizers/byte_tokenizer.h"

#include "data/tokenizers/byte_alphabet.h"
#include "data/tokenizers/json_writer.h"
#include "data/tokenizers/rewritten_text.h"

namespace baton {
namespace {

std::string byte_tokenizer_json() {
  constexpr std::string_view kByteLevel =
      R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false})";
  std::vector<std::string> vocabulary;
  for (const char32_t spelling : kByteAlphabet) append_utf8(spelling, vocabulary.emplace_back());
  return write_tokenizer_json(
      {.pre_tokenizer = kByteLevel, .decoder = kByteLevel, .model_members = R"("type": "BPE", "merges": [])"},
      vocabulary);
}

class ByteEncoder final : public Encoder {
 public:
  void encode(std::string_view text, std::vector<Token>& tokens) override {
    const auto* bytes = reinterpret_cast<const unsigned char*>(text.data());
    tokens.insert(tokens.end(), bytes, bytes + text.size());
  }

  void encode(std::string_view text, std::vector<Token>& tokens, std::vector<ByteRange>& offsets) override {
    encode(text, tokens);
    for (size_t at = 0; at < text.size(); ++at) offsets.push_back(character_range(text, text.substr(at, 1)));
  }
};

class ByteTokenizer final : public Tokenizer {
 public:
  ByteTokenizer(TokenizerSettings settings, TokenizerFiles files)
      : Tokenizer(std::move(settings), std::move(files)) {}

  std::unique_ptr<Encoder> encoder() const override { return std::make_unique<ByteEncoder>(); }
  size_t safe_cut(std::string_view text) const override { return text.size(); }

  std::string decode(std::span<const Token> tokens) const override {
    std::string text;
    for (const Token token : tokens) {
      if (token >= 0 && token < vocab_size()) text += static_cast<char>(token);
    }
    return text;
  }

  int64_t vocab_size() const override { return kByteAlphabet.size(); }
  std::optional<Token> end_of_text() const override { return std::nullopt; }
  std::optional<Token> begin_of_text() const override { return std::nullopt; }
  std::string_view kind() const override { return "bytes"; }
  std::string fingerprint() const override { return "bytes"; }
};

}  // namespace

std::shared_ptr<const Tokenizer> byte_tokenizer(TokenizerSettings settings, TokenizerFiles files) {
  return std::make_shared<ByteTokenizer>(std::move(settings), std::move(files));
}

std::shared_ptr<const Tokenizer> byte_tokenizer() {
  return byte_tokenizer({}, plain_files(byte_tokenizer_json()));
}

}  // namespace baton
