#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/blend_state.h"
#include "data/token_stream.h"

namespace baton {

// The tokens [begin, end) of a stream, as one source of samples.
struct StreamSlice {
  std::string name;
  TokenStreamPtr stream;
  int64_t begin = 0;
  int64_t end = 0;
  double weight = 1;

  int64_t size() const { return end - begin; }
};

// Cuts each slice, of at least two tokens, into samples, and blends them. A slice too short for one sample
// gives one that is padded with ignored targets. Without a seed, samples come in the streams' own order.
std::shared_ptr<const BlendedDataset> make_dataset(std::vector<StreamSlice> slices, int64_t seq_length,
                                                   std::optional<uint64_t> seed);

}  // namespace baton
