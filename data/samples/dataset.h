#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace baton {

// The target of a position that does not count in the loss.
inline constexpr int64_t kIgnoredTarget = -1;

// Where one sample goes. Each span has `seq_length` elements.
struct SampleRows {
  std::span<int64_t> inputs;
  std::span<int64_t> targets;
  // For each input, the index of the first input that it may attend to. Empty when not wanted.
  std::span<int32_t> document_starts;
  // For each input, its position in its text. Empty when not wanted.
  std::span<int64_t> positions = {};
};

// What a model needs to know of the documents in a sample. Each includes the one before it.
enum class Isolation {
  None,
  Attention,  // It stays inside each document.
  Positions,  // They also start at 0 in each.
};

// From 2 to `seq_length` + 1 tokens. All but the last are inputs, and all but the first are targets.
struct TokenSample {
  std::vector<int64_t> tokens;
  std::vector<uint8_t> counted;  // For each token, whether predicting it counts in the loss.
  Isolation isolation = Isolation::None;
  std::vector<int32_t> starts{0};  // Of the documents that it isolates.

  // Pads what the tokens do not fill.
  void write_to(const SampleRows& rows) const;
};

// A sequence of samples that depends on nothing but the data, its config, the sequence length and the seed.
// Immutable, so any number of threads may read it.
class Dataset {
 public:
  virtual ~Dataset() = default;

  // Samples in one epoch; at least 1.
  virtual int64_t size() const = 0;

  // Training data takes any `position` >= 0 and visits each sample once an epoch, in an order computed from
  // the seed and the epoch. Validation data takes positions below `size()`, in the stream's own order.
  // Throws InputError for a token beyond the vocabulary.
  virtual TokenSample sample(int64_t position) const = 0;

  // The most that any sample has.
  virtual Isolation isolation() const = 0;

  // One line for the start summary: the sources, tokens and samples.
  virtual std::string describe() const = 0;

  // Equal for the same tokens in the same blend, wherever the files lie and however they are compressed.
  virtual std::string fingerprint() const = 0;
};

}  // namespace baton
