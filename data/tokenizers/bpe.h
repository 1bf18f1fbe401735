#pragma once

// Byte-pair encoding of single words.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/tokenizers/tokenizer.h"

namespace baton {

inline constexpr Token kNoToken = -1;

struct Merge {
  Token left;
  Token right;
  Token result;
};

// Lets a map with string keys be searched with a string_view.
struct TextHash {
  using is_transparent = void;
  size_t operator()(std::string_view text) const;
};
template <typename Value>
using TextMap = std::unordered_map<std::string, Value, TextHash, std::equal_to<>>;

// The pairs of characters that a merge can bring into one token. A few others may pass for such pairs.
class JoinedPairs {
 public:
  void add(char32_t left, char32_t right) { bits_[place(left, right)] = true; }
  bool contains(char32_t left, char32_t right) const { return bits_[place(left, right)]; }

 private:
  static constexpr int kPlaceBits = 21;

  static size_t place(uint64_t left, uint64_t right) {
    return (left << 21 | right) * 0x9E3779B97F4A7C15 >> (64 - kPlaceBits);
  }

  std::vector<bool> bits_ = std::vector<bool>(size_t{1} << kPlaceBits);
};

struct BpeModel {
  bool by_character = false;            // A word starts as characters, as in SentencePiece, and not as bytes.
  std::vector<Token> character_tokens;  // By code point. A character without one falls back on its bytes.
  std::array<Token, 256> byte_tokens{};  // kNoToken for a byte that the vocabulary lacks.
  std::vector<Merge> merges;             // By rank: an earlier one is applied first.
  std::vector<uint32_t> token_sizes;     // By id: the bytes of a word that the token takes.
  TextMap<Token> whole_words;            // Words that are one token whatever the merges say.
  Token unknown = kNoToken;              // Stands for what the vocabulary lacks, which is otherwise dropped.
  bool fuse_unknown = false;             // One `unknown` for a run of them.
  bool covers_all_text = false;          // No character is unknown.
  std::optional<JoinedPairs> joined;     // Nothing if the characters alone do not tell.

  Token token_of(char32_t code) const {
    return code < character_tokens.size() ? character_tokens[code] : kNoToken;
  }

  // Whether every word has the same tokens when it is cut between these characters.
  bool separates(char32_t left, char32_t right) const {
    return joined && !joined->contains(left, right) && (covers_all_text || token_of(right) != kNoToken);
  }
};

// Which merge, if any, joins two tokens.
class MergeIndex {
 public:
  static constexpr uint32_t kNoRank = UINT32_MAX;

  explicit MergeIndex(const std::vector<Merge>& merges);

  // The merge's place in the list, or kNoRank.
  uint32_t rank(Token left, Token right) const { return slots_[locate(left, right)].rank; }

 private:
  struct Slot {
    Token left = kNoToken;
    Token right = kNoToken;
    uint32_t rank = kNoRank;
  };

  size_t locate(Token left, Token right) const;

  std::vector<Slot> slots_;  // Open addressing; a power of two.
};

// Encodes words, remembering recent ones. One for each thread; its arguments must outlive it.
class WordEncoder {
 public:
  WordEncoder(const BpeModel& model, const MergeIndex& index);

  void encode(std::string_view word, std::vector<Token>& tokens) {
    model_.joined ? look_up_parts(word, tokens) : look_up(word, tokens);
  }

  // Takes from the start of `rest`, what is left of a word, the bytes that its next token stands for.
  std::string_view take(std::string_view& rest, Token token) const;

 private:
  // The tokens of a recent word, in one CPU cache line. A word that does not fit is not cached.
  struct alignas(64) CachedWord {
    uint8_t size = 0;
    uint8_t count = 0;
    std::array<char, 30> word;
    std::array<Token, 8> tokens;
  };

  // A token of the word being merged, in a linked list.
  struct Symbol {
    Token token;
    uint32_t rank;  // Of its merge with the next.
    int32_t previous;
    int32_t next;
  };

  void look_up_parts(std::string_view word, std::vector<Token>& tokens);
  void look_up(std::string_view word, std::vector<Token>& tokens);
  void merge(std::string_view word, std::vector<Token>& tokens);
  void add_symbol(Token token);
  void start_with_bytes(std::string_view word);
  void start_with_characters(std::string_view word);
  void rank_pair(int32_t left);

  const BpeModel& model_;
  const MergeIndex& index_;
  std::vector<CachedWord> cache_;  // A word has one place, by its hash, and evicts what it finds there.
  size_t misses_ = 0;
  std::vector<Symbol> symbols_;
  std::vector<uint64_t> queue_;  // A heap of (rank, position), least first.
};

}  // namespace baton
