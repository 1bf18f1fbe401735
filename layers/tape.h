#pragma once

#include <baton/layer.h>

#include <utility>

#include "layers/positions.h"

namespace baton::layers {

// What the parts of a layer share during one of its passes. `saved` and `pending` are stacks: each pass goes
// through the parts in the opposite order to the one before, so a part pops exactly what it pushed.
struct Tape {
  const MicroBatch& batch;
  Tensors saved;
  Tensors pending;
  DecodeState* decoding = nullptr;
  int64_t expert = 0;     // In a part with a weight for each of this rank's experts, the one to use.
  at::Tensor statistics;  // What `backward_input` has measured.

  // Generation is a forward pass that saves nothing and starts further on.
  static Tape for_decoding(DecodeState& state) {
    static const MicroBatch kNotTraining{.training = false};
    return {.batch = kNotTraining, .decoding = &state};
  }

  TokenPositions positions(int64_t length) const {
    return {decoding != nullptr ? decoding->position : 0, length, batch.position_ids, batch.max_seqlen};
  }

  // From `forward` to `backward_input`.
  void save(const at::Tensor& tensor) {
    if (batch.training) saved.push_back(tensor);
  }
  at::Tensor pop_saved() { return pop(saved); }

  // From `backward_input` to `backward_weight`.
  void defer(at::Tensor tensor) { pending.push_back(std::move(tensor)); }
  at::Tensor pop_pending() { return pop(pending); }

 private:
  static at::Tensor pop(Tensors& stack) {
    at::Tensor top = std::move(stack.back());
    stack.pop_back();
    return top;
  }
};

}  // namespace baton::layers
