#pragma once

// Counts the words of a text of any size in bounded memory.
//
// The counts are exact until the distinct words outgrow their room. The table is then thinned by threshold
// sampling (Duffield, Lund and Thorup, 2005): a word whose count c is below a threshold t stays with
// probability c / t, and then has the count t. Frequent words all stay, and the rare ones that remain stand
// for those that went. So any sum over words, such as the count of a pair of bytes, keeps its expected value.
//
// The draws are hashes. The result therefore depends only on the sequence of words.

#include <cstdint>
#include <string_view>
#include <utility>

#include "data/tokenizers/bpe.h"

namespace baton {

class WordCounts {
 public:
  // `room` is for the bytes of the distinct words.
  explicit WordCounts(size_t room) : room_(room) {}

  void add(std::string_view word);
  TextMap<int64_t> take() && { return std::move(counts_); }

 private:
  void thin();

  size_t room_;
  size_t bytes_ = 0;
  int64_t threshold_ = 2;
  uint64_t thinnings_ = 0;  // Seeds the draws.
  TextMap<int64_t> counts_;
};

}  // namespace baton
