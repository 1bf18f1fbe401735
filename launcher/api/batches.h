#pragma once

#include "engine/loader.h"
#include <baton/lazy_layer.h>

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

// One replica's slots for a training step. Throws InputError if expert peers would be left without work.
Slots deal_for_training(const std::vector<MicroBatch>& pieces, const Plan& plan, int replica);

// Likewise for evaluation, where slot s holds piece s x replicas + replica, if there are so many.
Slots deal_for_evaluation(const std::vector<MicroBatch>& pieces, const Plan& plan, int replica);

}  // namespace baton
