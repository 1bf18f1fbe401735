// The zero-bubble schedules ZB-H1 and ZB-V (Qi et al., 2024). They split a backward pass in two: I computes
// the gradient of the chunk's input, and W the gradients of its weights. (The paper calls them B and W.) The
// previous chunk waits only for I, so W can be put off to fill time in which the rank would be idle.

#include <algorithm>

#include "engine/schedule/task_list.h"

namespace baton {

// ZB-H1 is 1F1B in which rank r puts off each W by r micro-batches, so that they fill the cool-down:
//
//   rank 0  F0 F1 F2 F3 .  .  .  I0 W0 F4 I1 W1 F5 I2 W2 I3 W3 I4 W4 I5 W5
//   rank 1  .  F0 F1 F2 .  .  I0 F3 I1 W0 F4 I2 W1 F5 I3 W2 I4 W3 I5 W4 W5
//   rank 2  .  .  F0 F1 .  I0 F2 I1 F3 I2 W0 F4 I3 W1 F5 I4 W2 I5 W3 W4 W5
//   rank 3  .  .  .  F0 I0 F1 I1 F2 I2 F3 I3 W0 F4 I4 W1 F5 I5 W2 W3 W4 W5
void zero_bubble(const PipelineShape& shape, int rank, TaskList& list) {
  list.add(Pass::Forward, rank, shape.stages - 1 - rank);
  for (int i = 0; i < shape.micro_batches; ++i) {
    list.add(Pass::Forward, rank);
    list.add(Pass::BackwardInput, rank);
    if (i >= rank) list.add(Pass::BackwardWeight, rank);
  }
  list.add_rest(Pass::BackwardWeight, rank);
}

// In ZB-V each rank has two chunks. The model runs down the ranks and back up, so the first rank also
// computes the loss. Capitals are passes on the chunk that is on the way down, and lower case on the way up:
//
//   rank 0  F0 F1 F2 F3 F4 f0 i0 w0 f1 i1 w1 f2 i2 w2 I0 W0 f3 i3 w3 I1 W1 f4 i4 w4 I2 W2 I3 W3 I4 W4
//   rank 1  .  F0 F1 F2 f0 F3 f1 i0 w0 f2 i1 w1 F4 I0 W0 f3 i2 w2 I1 W1 f4 i3 w3 I2 i4 I3 W2 I4 W3 w4 W4
//   rank 2  .  .  F0 f0 F1 f1 F2 f2 i0 w0 F3 I0 W0 f3 i1 w1 F4 I1 W1 f4 i2 w2 I2 i3 I3 i4 I4 W2 w3 w4 W3 W4
void zero_bubble_v(const PipelineShape& shape, int rank, TaskList& list) {
  const int down = rank;
  const int up = 2 * shape.stages - 1 - rank;
  const int below = shape.stages - rank;  // This rank and the later ones.
  const auto backward = [&](int chunk) {
    list.add(Pass::BackwardInput, chunk);
    list.add(Pass::BackwardWeight, chunk);
  };

  // Warm-up: forward passes fill the time until micro-batch 0 comes back up to this rank, and then until its
  // gradient comes down to it.
  list.add(Pass::Forward, down, 2 * below - 1);
  for (int i = 0; i < rank; ++i) {
    list.add(Pass::Forward, up);
    list.add(Pass::Forward, down);
  }
  // Steady state: F, I and W on each of the two chunks in turn.
  for (int i = 0; i < std::max(shape.micro_batches, 2 * shape.stages - 1) - rank; ++i) {
    if (i >= below) {
      list.add(Pass::Forward, down);
      backward(down);
    }
    list.add(Pass::Forward, up);
    backward(up);
  }

  // Cool-down: input gradients go first, because other ranks wait for them.
  for (int i = 0; i < rank; ++i) {
    list.add(Pass::BackwardInput, down);
    list.add(Pass::BackwardInput, up);
  }
  for (int i = 0; i < below; ++i) backward(down);
  list.add_rest(Pass::BackwardWeight, up);
  list.add_rest(Pass::BackwardWeight, down);
}

}  // namespace baton
