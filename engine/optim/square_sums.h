#pragma once

#include <vector>

#include "engine/device/readback.h"
#include "engine/optim/weights.h"

namespace baton {

class Kernels;

// The squared norm of each whole parameter that this stage has a part of, for gradient clipping and for LAMB.
//
// Its bits must not depend on how ZeRO has sharded the parameter. So each rank finds fp64 sums over blocks of
// a fixed size, and shards are cut only between blocks. The blocks are then added in order, and then the
// expert-parallel and tensor-parallel ranks in theirs.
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
