#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

using Token = int32_t;

// Turns text into tokens, keeping caches between calls. One for each thread; must not outlive its tokenizer.
class Encoder {
 public:
  virtual ~Encoder() = default;

  // Appends the tokens of `text`, adding no special token. Bytes that are not UTF-8 are encoded, not lost.
  virtual void encode(std::string_view text, std::vector<Token>& tokens) = 0;
};

// Immutable, so any number of threads may share one.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  virtual std::unique_ptr<Encoder> encoder() const = 0;

  // Finds where a long text may be cut without changing its tokens. Returns an n, as large as it can find,
  // such that encoding the first n bytes and the rest separately gives the same tokens as encoding them
  // together, however `text` goes on. Returns 0 if it finds no such place.
  virtual size_t safe_cut(std::string_view text) const = 0;

  // The bytes that the tokens stand for. An id beyond the vocabulary (a padding row) gives nothing.
  virtual std::string decode(std::span<const Token> tokens) const = 0;

  virtual int64_t vocab_size() const = 0;
  virtual std::optional<Token> end_of_text() const = 0;

  // What the tokenizer's template puts before a text, such as Llama-3's begin-of-text token.
  virtual std::optional<Token> begin_of_text() const = 0;

  // For people: "bytes", "byte-level BPE", "words".
  virtual std::string_view kind() const = 0;

  // A tokenizer.json that gives the same ids here and in Hugging Face `tokenizers`.
  virtual const std::string& json() const = 0;

  // The tokenizer_config.json that belongs beside it, which names the special tokens.
  virtual std::string config_json() const = 0;

  // Equal for tokenizers that give the same ids and special tokens, also after a trip through `json()`.
  virtual std::string fingerprint() const = 0;

  // For short texts; many texts go faster through one `encoder()`.
  std::vector<Token> encode(std::string_view text) const {
    std::vector<Token> tokens;
    encoder()->encode(text, tokens);
    return tokens;
  }
};

// One token for each byte value, and no special token.
std::shared_ptr<const Tokenizer> byte_tokenizer();

// Reads a tokenizer.json, or the one in a folder. A tokenizer_config.json beside it names the special tokens.
// With `merges`, a merges.txt, `path` is the vocab.json that goes with it.
// Throws InputError for a damaged file or a kind of tokenizer that Baton does not have.
std::shared_ptr<const Tokenizer> load_tokenizer(const std::filesystem::path& path,
                                                const std::filesystem::path& merges = {});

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
