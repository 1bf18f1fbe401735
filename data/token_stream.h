#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "data/cache/token_digest.h"

namespace baton {

// Positions in a stream. Tokens before `counted_from` are a prompt, and are not predicted.
struct Document {
  int64_t begin = 0;
  int64_t counted_from = 0;
  int64_t end = 0;
};

// How much of a stream Baton has tokenized itself, and what it knows of the rest, which came as ids.
struct TokenSource {
  int64_t text_tokens = 0;
  int64_t largest_given_id = -1;  // Of those that have been looked at.

  bool has_text() const { return text_tokens > 0; }
  bool has_given_ids() const { return largest_given_id >= 0; }

  void append(const TokenSource& other) {
    text_tokens += other.text_tokens;
    largest_given_id = std::max(largest_given_id, other.largest_given_id);
  }
};

// The tokens of a source. Immutable, so any number of threads may read it.
class TokenStream {
 public:
  virtual ~TokenStream() = default;

  virtual int64_t size() const = 0;
  virtual void read(int64_t first, std::span<int64_t> tokens) const = 0;

  // Its `end` is always beyond `position`.
  virtual Document document_at(int64_t position) const = 0;

  virtual TokenDigest digest() const = 0;
  virtual TokenSource source() const = 0;
};

using TokenStreamPtr = std::shared_ptr<const TokenStream>;

TokenStreamPtr concatenate(std::vector<TokenStreamPtr> parts);

// Uniform random tokens, each a function of `seed` and its position alone. It is one document.
TokenStreamPtr synthetic_stream(int64_t size, int64_t vocab_size, uint64_t seed);

// Maps a Megatron pair. Up to a million tokens, spread over the file, are checked and digested here.
TokenStreamPtr megatron_stream(const std::filesystem::path& idx, const std::filesystem::path& bin,
                               int64_t vocab_size);

// Throws InputError, which begins with `where`, unless the token is in the vocabulary.
void check_token(int64_t token, int64_t vocab_size, std::string_view where);

// How many of `count` ascending places, given by `place(i)`, are at or before `position`.
int64_t places_up_to(int64_t position, int64_t count, const auto& place) {
  int64_t low = 0;
  for (int64_t high = count; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    if (place(middle) <= position) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace baton
