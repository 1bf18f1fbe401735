#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "base/error.h"

namespace baton {

using TensorShape = std::vector<int64_t>;
using TensorShapes = std::map<std::string, TensorShape>;

inline constexpr const char* kEmbeddingWeight = "embedding.tokens.weight";
inline constexpr const char* kHeadWeight = "head.output.weight";  // Absent if the two are tied.

inline int64_t count_elements(const TensorShape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

inline void check_slice(const std::string& name, const TensorShape& shape, int64_t offset, int64_t count) {
  if (offset < 0 || count > count_elements(shape) - offset) {
    throw Error("{} elements from {} lie outside {}, which has {}.", count, offset, name,
                count_elements(shape));
  }
}

// Throws InputError, naming the tensors in `folder` that are missing, unexpected or of another shape.
void check_shapes(const TensorShapes& found, const TensorShapes& expected,
                  const std::filesystem::path& folder);

}  // namespace baton
