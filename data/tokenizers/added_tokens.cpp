#include "data/tokenizers/added_tokens.h"

#include <algorithm>

#include "data/tokenizers/unicode.h"

namespace baton {
namespace {

size_t pair_index(unsigned char first, unsigned char second) { return size_t{first} << 8 | second; }

bool touches_word(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && is_word_character(last_character(text.substr(0, begin)).code)) ||
         (end < text.size() && is_word_character(first_character(text.substr(end)).code));
}

// The start of the white space that ends at `at`, but not less than `floor`.
size_t skip_space_backwards(std::string_view text, size_t at, size_t floor) {
  while (at > floor) {
    const Character last = last_character(text.substr(0, at));
    if (class_of(last.code) != CharClass::Space) break;
    at -= last.size;
  }
  return std::max(at, floor);
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  for (size_t i = 0; i < tokens_.size(); ++i) {
    insert(i);
    const AddedToken& token = tokens_[i];
    const std::string& text = token.content;
    for (size_t at = 1; at < text.size(); ++at) inseparable_.set(pair_index(text[at - 1], text[at]));
    for (int other = 0; other < 256; ++other) {
      openings_.set(pair_index(text[0], text.size() > 1 ? text[1] : other));
      if (token.single_word)
        inseparable_.set(pair_index(other, text.front())).set(pair_index(text.back(), other));
    }
    ends_.set(static_cast<unsigned char>(text.back()));
    if (token.rstrip) rstrip_ends_.set(static_cast<unsigned char>(text.back()));
    any_lstrip_ |= token.lstrip;
  }
}

void AddedTokenFinder::insert(size_t token) {
  size_t node = 0;
  for (const char byte : tokens_[token].content) {
    auto& children = trie_[node].children;
    if (const auto child = std::ranges::find(children, byte, &std::pair<char, size_t>::first);
        child != children.end()) {
      node = child->second;
    } else {
      node = trie_.size();
      children.emplace_back(byte, node);
      trie_.emplace_back();
    }
  }
  if (trie_[node].token < 0) trie_[node].token = static_cast<int>(token);
}

const AddedToken* AddedTokenFinder::longest_at_start(std::string_view text) const {
  const AddedToken* longest = nullptr;
  const Node* node = trie_.data();
  for (const char byte : text) {
    const auto child = std::ranges::find(node->children, byte, &std::pair<char, size_t>::first);
    if (child == node->children.end()) break;
    node = &trie_[child->second];
    if (node->token >= 0) longest = &tokens_[node->token];
  }
  return longest;
}

void AddedTokenFinder::split(std::string_view text, const std::function<void(Token, std::string_view)>& found,
                             const std::function<void(std::string_view)>& plain) const {
  size_t done = 0;
  size_t space_end = 0;  // Remembered, or tokens made of spaces would measure a long run again and again.
  for (size_t at = 0; at < text.size() && !tokens_.empty();) {
    const bool possible = at + 1 == text.size() || openings_[pair_index(text[at], text[at + 1])];
    const AddedToken* token = possible ? longest_at_start(text.substr(at)) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    // As in Hugging Face, the search goes on at the end of the token's content, even if white space after it
    // was stripped or the match was rejected.
    size_t begin = at;
    size_t end = at += token->content.size();
    if (token->single_word && touches_word(text, begin, end)) continue;
    if (token->lstrip) begin = skip_space_backwards(text, begin, done);
    if (token->rstrip) end = space_end = skip_class(text, std::max(end, space_end), CharClass::Space);
    if (done < begin) plain(text.substr(done, begin - done));
    if (begin < end) found(token->id, text.substr(begin, end - begin));
    done = end;
  }
  if (done < text.size()) plain(text.substr(done));
}

bool AddedTokenFinder::could_end(std::string_view text) const {
  return ends_[static_cast<unsigned char>(text.back())] ||
         (rstrip_ends_.any() && class_of(last_character(text).code) == CharClass::Space);
}

bool AddedTokenFinder::allows_cut(std::string_view before, std::string_view after) const {
  if (inseparable_[pair_index(before.back(), after.front())]) return false;
  const bool space_before = class_of(last_character(before).code) == CharClass::Space;
  const bool space_after = class_of(first_character(after).code) == CharClass::Space;
  if (space_before && any_lstrip_) return false;
  return !space_after ||
         !(space_before ? rstrip_ends_.any() : rstrip_ends_[static_cast<unsigned char>(before.back())]);
}

}  // namespace baton
