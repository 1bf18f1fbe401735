// Byte-pair encoding (Sennrich et al., 2016), over bytes as in GPT-2 or over characters as in SentencePiece.
// A word starts as one token for each of them. The tokenizer lists merges in order of rank, and each merge
// joins two neighbouring tokens into one. The merge of the lowest rank that fits is applied, leftmost first,
// until none fits.

#include "data/tokenizers/bpe.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

#include "base/error.h"
#include "data/tokenizers/unicode.h"

namespace baton {
namespace {

// The cache starts small, so that an encoder for one short text is cheap, and grows with use to 8 MiB.
constexpr size_t kFirstCacheSize = size_t{1} << 8;
constexpr size_t kLastCacheSize = size_t{1} << 17;
constexpr size_t kCacheGrowth = 8;

// Merging takes about 30 bytes of memory for each byte of the word.
constexpr size_t kMaxWordBytes = size_t{256} << 20;

// The first character of `text`, or for a model of bytes its first byte.
std::string_view first_unit(const BpeModel& model, std::string_view text) {
  return text.substr(0, model.by_character ? first_character(text).size : 1);
}

bool has_byte_tokens(const BpeModel& model, std::string_view bytes) {
  return std::ranges::all_of(bytes, [&](unsigned char byte) { return model.byte_tokens[byte] != kNoToken; });
}

// How many bytes at the start of `text` the vocabulary lacks.
size_t lacking_length(const BpeModel& model, std::string_view text) {
  size_t length = 0;
  while (length < text.size()) {
    const std::string_view unit = first_unit(model, text.substr(length));
    if (has_byte_tokens(model, unit) || model.token_of(first_character(unit).code) != kNoToken) break;
    length += unit.size();
  }
  return length;
}

}  // namespace

size_t TextHash::operator()(std::string_view text) const { return XXH3_64bits(text.data(), text.size()); }

MergeIndex::MergeIndex(const std::vector<Merge>& merges) : slots_(std::bit_ceil(2 * merges.size() + 1)) {
  for (uint32_t rank = 0; rank < merges.size(); ++rank) {
    const Merge& merge = merges[rank];
    slots_[locate(merge.left, merge.right)] = {merge.left, merge.right, rank};
  }
}

size_t MergeIndex::locate(Token left, Token right) const {
  const uint64_t pair = static_cast<uint64_t>(left) << 24 ^ static_cast<uint64_t>(right);
  for (size_t at = pair * 0x9E3779B97F4A7C15 >> 36;; ++at) {
    at &= slots_.size() - 1;
    const Slot& slot = slots_[at];
    if ((slot.left == left && slot.right == right) || slot.rank == kNoRank) return at;
  }
}

WordEncoder::WordEncoder(const BpeModel& model, const MergeIndex& index)
    : model_(model), index_(index), cache_(kFirstCacheSize) {}

// Often nothing has split the text into words. It then falls apart wherever no merge can join two characters,
// into parts that are short and recur, as words do.
void WordEncoder::look_up_parts(std::string_view word, std::vector<Token>& tokens) {
  size_t done = 0;
  char32_t previous = kNotUtf8;
  for (size_t at = 0; at < word.size();) {
    const Character next = first_character({word.data() + at, word.size() - at});
    if (at > 0 && model_.separates(previous, next.code)) {
      look_up(word.substr(done, at - done), tokens);
      done = at;
    }
    previous = next.code;
    at += next.size;
  }
  look_up(word.substr(done), tokens);
}

void WordEncoder::look_up(std::string_view word, std::vector<Token>& tokens) {
  if (word.size() > sizeof(CachedWord::word)) return merge(word, tokens);

  CachedWord& entry = cache_[TextHash()(word) & (cache_.size() - 1)];
  if (std::string_view(entry.word.data(), entry.size) == word) {
    for (int i = 0; i < entry.count; ++i) tokens.push_back(entry.tokens[i]);
    return;
  }
  const size_t first = tokens.size();
  merge(word, tokens);
  if (const size_t count = tokens.size() - first; count <= entry.tokens.size()) {
    entry.size = word.size();
    entry.count = count;
    std::ranges::copy(word, entry.word.begin());
    std::copy_n(tokens.data() + first, count, entry.tokens.begin());
  }
  if (++misses_ > cache_.size() / 2 && cache_.size() < kLastCacheSize) {
    cache_.assign(cache_.size() * kCacheGrowth, {});
  }
}

std::string_view WordEncoder::take(std::string_view& rest, Token token) const {
  size_t size = model_.token_sizes[token];
  if (token == model_.unknown) {
    if (const size_t lacking = lacking_length(model_, rest))
      size = model_.fuse_unknown ? lacking : first_unit(model_, rest).size();
  } else if (model_.unknown == kNoToken && !model_.covers_all_text) {
    rest.remove_prefix(std::min(lacking_length(model_, rest), rest.size() - 1));
  }
  const std::string_view part = rest.substr(0, size);
  // The last byte stays, so that every token gets one even where the sizes do not add up.
  rest.remove_prefix(std::min(size, rest.size() - 1));
  return part;
}

void WordEncoder::add_symbol(Token token) {
  const auto position = static_cast<int32_t>(symbols_.size());
  if (token != kNoToken) symbols_.push_back({token, MergeIndex::kNoRank, position - 1, position + 1});
}

void WordEncoder::start_with_bytes(std::string_view word) {
  bool after_unknown = false;
  for (const unsigned char byte : word) {
    Token token = model_.byte_tokens[byte];
    const bool unknown = token == kNoToken;
    if (unknown && !(after_unknown && model_.fuse_unknown)) token = model_.unknown;
    after_unknown = unknown;
    add_symbol(token);
  }
}

// As in `tokenizers`, an unknown token waits for the next known character, so bytes may overtake it.
void WordEncoder::start_with_characters(std::string_view word) {
  Token waiting = kNoToken;
  while (!word.empty()) {
    const auto [code, size] = first_character(word);
    if (const Token token = model_.token_of(code); token != kNoToken) {
      add_symbol(std::exchange(waiting, kNoToken));
      add_symbol(token);
    } else if (has_byte_tokens(model_, word.substr(0, size))) {
      for (const unsigned char byte : word.substr(0, size)) add_symbol(model_.byte_tokens[byte]);
    } else {
      if (!model_.fuse_unknown) add_symbol(waiting);
      waiting = model_.unknown;
    }
    word.remove_prefix(size);
  }
  add_symbol(waiting);
}

void WordEncoder::rank_pair(int32_t left) {
  Symbol& symbol = symbols_[left];
  const bool last = symbol.next == std::ssize(symbols_);
  symbol.rank = last ? MergeIndex::kNoRank : index_.rank(symbol.token, symbols_[symbol.next].token);
  if (symbol.rank == MergeIndex::kNoRank) return;
  queue_.push_back(uint64_t{symbol.rank} << 32 | static_cast<uint32_t>(left));
  std::push_heap(queue_.begin(), queue_.end(), std::greater());
}

void WordEncoder::merge(std::string_view word, std::vector<Token>& tokens) {
  if (!model_.whole_words.empty()) {
    if (const auto whole = model_.whole_words.find(word); whole != model_.whole_words.end()) {
      return tokens.push_back(whole->second);
    }
  }
  if (word.size() > kMaxWordBytes) {
    throw InputError("the text has a single word of {} MiB, and the limit is {} MiB. Is it really text?",
                     word.size() >> 20, kMaxWordBytes >> 20);
  }
  symbols_.clear();
  model_.by_character ? start_with_characters(word) : start_with_bytes(word);
  const auto count = static_cast<int32_t>(symbols_.size());
  for (int32_t at = 0; at < count; ++at) rank_pair(at);

  while (!queue_.empty()) {
    std::pop_heap(queue_.begin(), queue_.end(), std::greater());
    const auto rank = static_cast<uint32_t>(queue_.back() >> 32);
    const auto at = static_cast<int32_t>(queue_.back() & UINT32_MAX);
    queue_.pop_back();
    Symbol& left = symbols_[at];
    if (left.rank != rank) continue;  // One of the pair has merged since it was queued.

    Symbol& right = symbols_[left.next];
    left.token = model_.merges[rank].result;
    left.next = right.next;
    right.rank = MergeIndex::kNoRank;
    if (left.next < count) symbols_[left.next].previous = at;
    rank_pair(at);
    if (left.previous >= 0) rank_pair(left.previous);
  }
  for (int32_t at = 0; at < count; at = symbols_[at].next) tokens.push_back(symbols_[at].token);
}

}  // namespace baton
