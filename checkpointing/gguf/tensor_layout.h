#pragma once

// The tensors that an architecture of llama.cpp expects, and how each is made from one of Baton's.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "checkpointing/gguf/architecture.h"
#include "checkpointing/gguf/header.h"

namespace baton::gguf {

// Both this tensor and its source are viewed as [experts, rows, width], where a bias or a gain has a width of
// 1. For each expert, it holds a range of the source's rows.
struct PlannedTensor : TensorInfo {
  std::string baton_name;  // Empty if the tensor is `constants`, or zeros if there are none.
  std::vector<float> constants;

  int64_t width = 1;
  int64_t rows = 0;
  int64_t first_row = 0;
  int64_t source_rows = 0;
  int64_t interleaved_head = 0;  // If above 0, the two halves of each so many rows are interleaved.

  float offset = 0;  // Is added to every element.
  float scale = 1;   // Then multiplies the first `scaled_rows` rows.
  int64_t scaled_rows = 0;

  // Appends one row, counted over all experts. `source` is the whole of `baton_name`, or `constants`.
  void append_row(int64_t row, std::span<const float> source, std::vector<float>& values) const;
};

// `shapes` are those of the model's weights in Baton. Matrices get `type`, or F16 if their rows are not whole
// blocks of it. What llama.cpp adds or multiplies element by element stays F32, and so does a router.
std::vector<PlannedTensor> plan_tensors(const Architecture& graph, const ModelConfig& model,
                                        const TensorShapes& shapes, TensorType type);

}  // namespace baton::gguf
