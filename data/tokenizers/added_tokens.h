#pragma once

#include <bitset>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/tokenizers/tokenizer.h"

namespace baton {

// A token that is found in the text as it stands, before the text is split into words.
struct AddedToken {
  std::string content;  // Not empty.
  Token id = 0;
  bool single_word = false;  // Only where no word character touches it.
  bool lstrip = false;       // Swallows the white space before it,
  bool rstrip = false;       // or after it.
  bool normalized = false;   // Looked for after normalisation, not before.
  bool special = false;
};

// Finds a set of added tokens: the leftmost first, and the longest of those.
class AddedTokenFinder {
 public:
  explicit AddedTokenFinder(std::vector<AddedToken> tokens);

  // Goes through `text`, passing each added token to `found` and what lies between to `plain`.
  void split(std::string_view text, const std::function<void(Token, std::string_view)>& found,
             const std::function<void(std::string_view)>& plain) const;

  // Whether the same tokens are found when a text is cut between these parts, each one character or more.
  bool allows_cut(std::string_view before, std::string_view after) const;

  // Whether an added token, or the white space that one swallows, could end with the last character of
  // `text`.
  bool could_end(std::string_view text) const;

 private:
  struct Node {
    std::vector<std::pair<char, size_t>> children;
    int token = -1;  // The index of the token that ends here.
  };
  using BytePairs = std::bitset<1 << 16>;

  void insert(size_t token);
  const AddedToken* longest_at_start(std::string_view text) const;

  std::vector<AddedToken> tokens_;
  std::vector<Node> trie_{1};
  BytePairs openings_;     // The first two bytes of a token, or its only byte and any other.
  BytePairs inseparable_;  // Neighbouring bytes that a cut must not part.
  std::bitset<256> ends_;
  std::bitset<256> rstrip_ends_;
  bool any_lstrip_ = false;
};

}  // namespace baton
