#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/byte_range.h"

namespace baton {

using Token = int32_t;

// What the files beside a tokenizer.json say about conversations and generation.
struct TokenizerSettings {
  std::vector<Token> end_tokens;     // Any of them ends generation. The eos_token is the first.
  std::optional<Token> begin_token;  // The bos_token, even if `begin_of_text()` is nothing, as in GPT-2.
  std::map<std::string, std::string> special_tokens;  // What a chat template gets: "eos_token" and its like.
  std::vector<std::string> special_texts;             // Of all added tokens that are special.
  std::map<std::string, std::string> chat_templates;  // Sources by name; an unnamed one is "default".

  bool operator==(const TokenizerSettings&) const = default;
};

// Contents by file name.
using TokenizerFiles = std::map<std::string, std::string>;
inline constexpr const char* kTokenizerFile = "tokenizer.json";
inline constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";
inline constexpr const char* kGenerationConfigFile = "generation_config.json";

// Turns text into tokens, keeping caches between calls. One for each thread; must not outlive its tokenizer.
class Encoder {
 public:
  virtual ~Encoder() = default;

  // Appends the tokens of `text`, adding no special token. Bytes that are not UTF-8 are encoded, not lost.
  virtual void encode(std::string_view text, std::vector<Token>& tokens) = 0;

  // Also appends the part of `text` that each token stands for, as `tokenizers` does when it does not trim.
  // A token that holds part of a character gets the whole character, so neighbours may overlap.
  virtual void encode(std::string_view text, std::vector<Token>& tokens, std::vector<ByteRange>& offsets) = 0;

  // For what follows a `safe_cut`. Some tokenizers put a space before a text, but not before the rest of one.
  virtual void encode_rest(std::string_view text, std::vector<Token>& tokens) { encode(text, tokens); }
};

class Tokenizer;

// Turns tokens into text as they are generated. Must not outlive its tokenizer.
class Decoder {
 public:
  Decoder(const Tokenizer& tokenizer, std::span<const Token> prompt);

  // The text that `token` adds, in whole characters. Bytes that cannot become one give U+FFFD.
  std::string push(Token token);

  // What is still held back: U+FFFD if the last character is incomplete, or else nothing.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  std::vector<Token> context_;  // The token before, if any, since a text's first token may lose its space.
  std::string pending_;
};

// Immutable, so any number of threads may share one.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  virtual std::unique_ptr<Encoder> encoder() const = 0;

  // Finds where a long text may be cut without changing its tokens. Returns an n, as large as it can find,
  // such that `encode` of the first n bytes and `encode_rest` of the others give the same tokens as encoding
  // them together, however `text` goes on. Returns 0 if it finds no such place.
  virtual size_t safe_cut(std::string_view text) const = 0;

  // The bytes that the tokens stand for. An id beyond the vocabulary (a padding row) gives nothing.
  // A tokenizer that puts a space before a text takes it off again, so a continuation needs a `decoder`.
  virtual std::string decode(std::span<const Token> tokens) const = 0;

  virtual int64_t vocab_size() const = 0;
  virtual std::optional<Token> end_of_text() const = 0;

  // What the tokenizer's template puts before a text, such as Llama-3's begin-of-text token.
  virtual std::optional<Token> begin_of_text() const = 0;

  // For people: "bytes", "byte-level BPE", "SentencePiece BPE", "words".
  virtual std::string_view kind() const = 0;

  const TokenizerSettings& settings() const { return settings_; }

  // What checkpoints and exports carry. They give the same ids and settings here and in transformers.
  const TokenizerFiles& files() const { return files_; }

  // Equal for tokenizers that give the same ids and special tokens, also after a trip through `files()`. Chat
  // templates and generation settings are no part of it.
  virtual std::string fingerprint() const = 0;

  // For short texts; many texts go faster through one `encoder()`.
  std::vector<Token> encode(std::string_view text) const {
    std::vector<Token> tokens;
    encoder()->encode(text, tokens);
    return tokens;
  }

  // For the tokens that continue `prompt`.
  Decoder decoder(std::span<const Token> prompt = {}) const { return {*this, prompt}; }

 protected:
  explicit Tokenizer(TokenizerSettings settings = {}, TokenizerFiles files = {})
      : settings_(std::move(settings)), files_(std::move(files)) {}

 private:
  TokenizerSettings settings_;
  TokenizerFiles files_;
};

// One token for each byte value, and no special token.
std::shared_ptr<const Tokenizer> byte_tokenizer();

// Reads a tokenizer.json, or the one in a folder, and the files beside it that hold its settings.
// With `merges`, a merges.txt, `path` is the vocab.json that goes with it. With `model_folder`, the settings
// of generation are read there. Throws InputError for a damaged file or a kind of tokenizer that Baton does
// not have.
std::shared_ptr<const Tokenizer> load_tokenizer(const std::filesystem::path& path,
                                                const std::filesystem::path& merges = {},
                                                const std::filesystem::path& model_folder = {});

struct TokenizerExtension {
  std::vector<std::string> special_tokens;   // Those that the vocabulary lacks get the next free ids.
  std::optional<std::string> chat_template;  // Becomes "default", and "tool_use" becomes "original_tool_use".
  std::optional<std::string> end_token;      // A special token too. It is the eos_token if there is none.
};

// Extending the result in the same way changes nothing. Throws InputError for a token that is empty or not
// UTF-8, and for a tokenizer that takes no added tokens.
std::shared_ptr<const Tokenizer> extend_tokenizer(const Tokenizer& tokenizer,
                                                  const TokenizerExtension& extension);

// Builds a word tokenizer from the training text.
class WordCounter {
 public:
  WordCounter();
  ~WordCounter();

  // `text` must not end inside a word; the end of a line is always safe.
  void add(std::string_view text);
  std::shared_ptr<const Tokenizer> tokenizer() const;

 private:
  struct Counts;
  std::unique_ptr<Counts> counts_;
};

}  // namespace baton
