#pragma once

#include <baton/lazy_layer.h>

#include "engine/batch.h"

namespace baton {

// A batch as a program gives it, on the CPU, and its rows as micro-batches.
class WholeBatch {
 public:
  // Refuses tensors that have no rows in common, or that differ between the ranks. All ranks call it
  // together.
  WholeBatch(const Payload& inputs, const Payload& targets, const Layers& layers, const Communicator& world);

  int64_t rows() const { return inputs_.tensor().size(0); }

  // Micro-batches of `size` rows, of which the last may be shorter. The first row is sample `first_sample`.
  std::vector<MicroBatch> split(int64_t size, int64_t first_sample) const;

 private:
  Payload inputs_;
  Payload targets_;
};

// The list refers to `pieces`, whose first serves as the filler.
MicroBatchList list_of(const std::vector<MicroBatch>& pieces);

// Throws InputError if the plan has expert parallelism and `pieces` are fewer than a step's micro-batches.
void require_enough_micro_batches(const std::vector<MicroBatch>& pieces, const Plan& plan);

}  // namespace baton
