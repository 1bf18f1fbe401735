// The 1F1B schedule (PipeDream-Flush; Narayanan et al., 2021). Rank r of p warms up with p - 1 - r forward
// passes. In the steady state it alternates one forward and one backward pass, and it cools down with the
// backward passes that remain. In the picture time runs to the right, F2 and B2 are the forward and the
// backward pass of micro-batch 2, a dot is idle time, and all passes are drawn equally long.
//
//   rank 0  F0 F1 F2 F3 .  .  .  B0 F4 B1 F5 B2 .  B3 .  B4 .  B5
//   rank 1  .  F0 F1 F2 .  .  B0 F3 B1 F4 B2 F5 B3 .  B4 .  B5
//   rank 2  .  .  F0 F1 .  B0 F2 B1 F3 B2 F4 B3 F5 B4 .  B5
//   rank 3  .  .  .  F0 B0 F1 B1 F2 B2 F3 B3 F4 B4 F5 B5
//
// The bubble is the same as GPipe's, but rank r holds the activations of at most p - r micro-batches, however
// many the step has.

#include "engine/schedule/task_list.h"

namespace baton {

void one_f_one_b(const PipelineShape& shape, int rank, TaskList& list) {
  const int warm_up = shape.stages - 1 - rank;
  list.add(Pass::Forward, rank, warm_up);
  for (int i = 0; i < shape.micro_batches; ++i) {
    // The list drops forward passes once it has them all, which turns the loop's end into the cool-down.
    list.add(Pass::Forward, rank);
    list.add(Pass::Backward, rank);
  }
}

}  // namespace baton
