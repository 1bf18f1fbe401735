#pragma once

// How many bytes of text some tokens stand for. A loss in bits per byte compares across tokenizers, which a
// loss per token does not.

#include <cstdint>
#include <vector>

#include "data/samples/dataset.h"
#include "data/tokenizers/tokenizer.h"

namespace baton {

class TextBytes {
 public:
  explicit TextBytes(const Tokenizer& tokenizer);

  // Of the tokens that count in the loss. A special token stands for no text. Nor does any token if the
  // tokenizer is unknown, or is "words", whose tokens leave out much of the text.
  int64_t counted_in(const TokenSample& sample) const;

 private:
  std::vector<int64_t> sizes_;  // By id.
};

}  // namespace baton
