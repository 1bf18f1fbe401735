#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <mutex>
#include <vector>

#include <baton/model_config.h>

namespace baton::layers {

// The cosine and sine of each position times each rotary or sinusoidal frequency. A model's layers share
// one table, which grows with the longest text that it has seen. Thread-safe.
class PositionTable {
 public:
  struct Rows {
    at::Tensor cos;  // [positions, frequencies] fp32
    at::Tensor sin;
  };

  explicit PositionTable(const ModelConfig& model);

  Rows rows(int64_t first, int64_t count, at::Device device) const;

 private:
  std::vector<double> frequencies_;
  mutable std::mutex mutex_;
  mutable Rows table_;
};

}  // namespace baton::layers
