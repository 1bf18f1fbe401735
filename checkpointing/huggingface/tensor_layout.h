#pragma once

// Turns a family's table of tensor names into the list of tensors that one model has in transformers, and
// says where the elements of each lie in Baton's tensors. Import and export both walk this list.

#include <baton/model_config.h>

#include <cstdint>
#include <string>
#include <vector>

#include "checkpointing/shape.h"
#include "configs/models/tensor_names.h"

namespace baton {

// A tensor as transformers saves it. It holds a contiguous range of the elements of one of Baton's tensors.
// If Baton's range is viewed as [inner, outer, chunk], this tensor is [outer, inner, chunk]. Every layout is
// such a swap: a transpose is [in, out, 1], and rows grouped by head are [heads, 3, head_dim x in].
struct HfTensor {
  std::string name;
  TensorShape shape;
  std::string baton_name;
  int64_t baton_offset = 0;  // Where the range starts in Baton's flattened tensor.
  int64_t outer = 1;
  int64_t inner = 1;
  int64_t chunk = 0;
};

// The first row and the number of rows, in a fused matrix of `total` rows.
std::pair<int64_t, int64_t> range_of(ModuleName::Rows rows, int64_t total, const ModelConfig& model);

// `shapes` are those of the model's weights in Baton. The parts of one weight are adjacent in the result.
std::vector<HfTensor> hf_tensors(const TensorNames& names, const ModelConfig& model,
                                 const TensorShapes& shapes);

}  // namespace baton
