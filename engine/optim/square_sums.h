#pragma once

#include <vector>

#include "engine/device/readback.h"
#include "engine/optim/weights.h"

namespace baton {

class Kernels;

// The sum of squares of each whole parameter that this stage has a part of. The bits are the same however
// ZeRO has sharded it: fp64 sums over fixed blocks are added in order, then expert and tensor ranks in
// theirs.
class SquareSums {
 public:
  // Takes the owned range of a tensor for each held bucket; an undefined one counts as zeros.
  SquareSums(const Weights& weights, const DeviceMesh& mesh, const Tensors& owned, const Kernels& kernels,
             Readback& readback);
  SquareSums(const SquareSums&) = delete;
  SquareSums& operator=(const SquareSums&) = delete;

  // By bucket and parameter, once the readback is complete. All ranks of the stage call it together.
  std::vector<std::vector<double>> totals();

 private:
  void add_tensor_ranks(std::vector<std::vector<double>>& sums) const;

  const Weights& weights_;
  const DeviceMesh& mesh_;
  bool divided_;                              // No one replica has all the blocks.
  std::vector<double> blocks_;                // Of every parameter, end to end.
  std::vector<std::vector<int64_t>> starts_;  // By bucket: where each parameter's begin, and the last's end.
};

}  // namespace baton
