// Training a byte-pair encoding (Sennrich et al., 2016). Each step finds the most frequent pair of
// neighbouring tokens, and joins it into a new token in every word. Of equally frequent pairs, that of the
// lowest ids is taken, as in Hugging Face's trainer, so the order of the words does not matter.
//
// Nothing is counted twice. Each pair lists the words that have it, so a step visits only those, and corrects
// the counts of the pairs on either side. A pair's count rises only in the step that makes its newer token.
// An entry of the heap can therefore only be too high, and is corrected when it comes to the top.

#include "data/tokenizers/bpe_merges.h"

#include <optional>
#include <queue>
#include <span>
#include <tuple>
#include <unordered_map>
#include <utility>

namespace baton {
namespace {

class MergeLearner {
 public:
  void add_word(std::string_view bytes, int64_t count, const std::array<Token, 256>& byte_tokens) {
    const auto word = static_cast<uint32_t>(words_.size());
    words_.push_back({count, static_cast<uint32_t>(tokens_.size()), static_cast<uint32_t>(bytes.size())});
    for (const unsigned char byte : bytes) tokens_.push_back(byte_tokens[byte]);
    const std::span<Token> tokens = tokens_of(word);
    for (size_t i = 1; i < tokens.size(); ++i) add_pair(tokens[i - 1], tokens[i], word);
  }

  // Nothing if no pair is left.
  std::optional<Merge> merge_most_frequent(Token result) {
    const std::optional<PairKey> key = pop_most_frequent();
    if (!key) return std::nullopt;
    const Merge merge{static_cast<Token>(*key >> 32), static_cast<Token>(*key), result};
    const std::vector<uint32_t> words = std::move(pairs_.at(*key).words);
    for (const uint32_t word : words) apply(merge, word);
    pairs_.erase(*key);
    return merge;
  }

 private:
  using PairKey = uint64_t;

  struct Word {
    int64_t count;
    uint32_t begin;  // In `tokens_`.
    uint32_t size;
  };

  struct Pair {
    int64_t count = 0;
    std::vector<uint32_t> words;  // All that have it, and some that have lost it.
  };

  struct Candidate {
    int64_t count;
    PairKey key;

    bool operator<(const Candidate& other) const {
      return std::tie(count, other.key) < std::tie(other.count, key);
    }
  };

  static PairKey key_of(Token left, Token right) {
    return static_cast<PairKey>(left) << 32 | static_cast<PairKey>(right);
  }

  std::span<Token> tokens_of(uint32_t word) {
    return std::span(tokens_).subspan(words_[word].begin, words_[word].size);
  }

  void add_pair(Token left, Token right, uint32_t word) {
    const auto [entry, is_new] = pairs_.try_emplace(key_of(left, right));
    if (is_new) new_pairs_.push_back(entry->first);
    Pair& pair = entry->second;
    pair.count += words_[word].count;
    if (pair.words.empty() || pair.words.back() != word) pair.words.push_back(word);
  }

  void remove_pair(Token left, Token right, uint32_t word) {
    const auto entry = pairs_.find(key_of(left, right));
    entry->second.count -= words_[word].count;
    if (entry->second.count == 0) pairs_.erase(entry);
  }

  std::optional<PairKey> pop_most_frequent() {
    const auto push = [&](PairKey key) {
      if (const auto entry = pairs_.find(key); entry != pairs_.end()) heap_.push({entry->second.count, key});
    };
    for (const PairKey key : std::exchange(new_pairs_, {})) push(key);
    while (!heap_.empty()) {
      const auto [count, key] = heap_.top();
      heap_.pop();
      if (const auto entry = pairs_.find(key); entry != pairs_.end() && entry->second.count == count)
        return key;
      push(key);
    }
    return std::nullopt;
  }

  // Rewrites the word in place, from left to right.
  void apply(const Merge& merge, uint32_t word) {
    const std::span<Token> tokens = tokens_of(word);
    uint32_t size = 0;
    for (size_t at = 0; at < tokens.size(); ++at) {
      if (tokens[at] != merge.left || at + 1 == tokens.size() || tokens[at + 1] != merge.right) {
        tokens[size++] = tokens[at];
        continue;
      }
      if (size > 0) {
        remove_pair(tokens[size - 1], merge.left, word);
        add_pair(tokens[size - 1], merge.result, word);
      }
      if (++at + 1 < tokens.size()) {
        remove_pair(merge.right, tokens[at + 1], word);
        add_pair(merge.result, tokens[at + 1], word);
      }
      tokens[size++] = merge.result;
    }
    words_[word].size = size;
  }

  std::vector<Token> tokens_;  // Of all words, end to end.
  std::vector<Word> words_;
  std::unordered_map<PairKey, Pair> pairs_;
  std::vector<PairKey> new_pairs_;  // Not in the heap yet, because their counts may still rise.
  std::priority_queue<Candidate> heap_;
};

}  // namespace

std::vector<Merge> learn_merges(TextMap<int64_t> words, const std::array<Token, 256>& byte_tokens,
                                int64_t count, const std::function<void()>& on_progress) {
  MergeLearner learner;
  for (auto word = words.begin(); word != words.end(); word = words.erase(word)) {
    learner.add_word(word->first, word->second, byte_tokens);
    on_progress();
  }
  std::vector<Merge> merges;
  while (std::ssize(merges) < count) {
    const auto merge = learner.merge_most_frequent(static_cast<Token>(byte_tokens.size() + merges.size()));
    if (!merge) break;
    merges.push_back(*merge);
    on_progress();
  }
  return merges;
}

}  // namespace baton
