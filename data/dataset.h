#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace baton {

// The target of a position that does not count in the loss.
inline constexpr int64_t kIgnoredTarget = -1;

// Where one sample goes. Each span has `seq_length` elements.
struct SampleRows {
  std::span<int64_t> inputs;
  std::span<int64_t> targets;
  // For each input, the index in this sample of its document's first input. Empty when not wanted.
  std::span<int32_t> document_starts;
  // For each input, its position within its document's part of this sample, from 0. Empty when not wanted.
  std::span<int64_t> positions = {};
};

// A sequence of samples that depends on nothing but the data, the sequence length and the seed.
// Immutable, so any number of threads may read it.
class Dataset {
 public:
  virtual ~Dataset() = default;

  // Samples in one epoch; at least 1.
  virtual int64_t size() const = 0;

  // Training data takes any `position` >= 0 and visits each sample once an epoch, in an order computed from
  // the seed and the epoch. Validation data takes positions below `size()`, in the stream's own order.
  // Throws InputError for a token beyond the vocabulary.
  virtual void read(int64_t position, const SampleRows& rows) const = 0;

  // One line for the start summary: the sources, tokens and samples.
  virtual std::string describe() const = 0;

  // Equal for the same tokens in the same blend, wherever the files lie and however they are compressed.
  virtual std::string fingerprint() const = 0;
};

}  // namespace baton
