#pragma once

// Where tokens stand in their text, and the angles that rotary and sinusoidal embeddings give each position.

#include <ATen/core/Tensor.h>
#include <baton/model_config.h>

#include <cstdint>
#include <mutex>
#include <vector>

namespace baton::layers {

// The positions of the tokens of a [B, S] micro-batch. Usually every row counts up from `first`. Rows of
// packed examples instead have `ids`, each of which is below S.
struct TokenPositions {
  int64_t first = 0;
  int64_t length = 0;            // S
  at::Tensor ids;                // [B, S] int64, or undefined
  int64_t longest_document = 0;  // With ids on a GPU, where finding their maximum would make the host wait.

  // One more than the highest position.
  int64_t end() const;

  // The rows of a table that has one for each position: S of them, or B x S where there are ids.
  at::Tensor select(const at::Tensor& table) const {
    return ids.defined() ? table.index_select(0, ids.reshape(-1)) : table.narrow(0, first, length);
  }

  // A view of x, [B, S, features], in which each sequence has as many tokens as `select` gives rows.
  at::Tensor as_sequences(const at::Tensor& x) const {
    return ids.defined() ? x.view({1, -1, x.size(2)}) : x;
  }
};

// The cosine and sine of each position times each rotary or sinusoidal frequency. Layers with the same
// frequencies share one table, which grows with the longest text that it has seen. It is thread-safe.
class PositionTable {
 public:
  struct Rows {
    at::Tensor cos;  // [positions, frequencies] fp32
    at::Tensor sin;
  };

  // `base` and `scaling` matter only for rotary positions.
  PositionTable(const ModelConfig& model, double base, RotaryScaling scaling);

  Rows rows(const TokenPositions& positions, at::Device device) const;

 private:
  struct Table {
    std::vector<double> frequencies;
    mutable Rows rows;
  };

  RotaryScaling scaling_;
  Table usual_;
  Table long_;  // LongRoPE's, for a text that has outgrown the original context.
  mutable std::mutex mutex_;
};

}  // namespace baton::layers
