// The GPipe schedule (Huang et al., 2019): a rank runs the forward pass of every micro-batch, and then every
// backward pass. In the picture time runs to the right, F2 and B2 are the forward and the backward pass of
// micro-batch 2, a dot is idle time, and all passes are drawn equally long.
//
//   rank 0  F0 F1 F2 F3 F4 F5 .  .  .  .  .  .  B0 B1 B2 B3 B4 B5
//   rank 1  .  F0 F1 F2 F3 F4 F5 .  .  .  .  B0 B1 B2 B3 B4 B5
//   rank 2  .  .  F0 F1 F2 F3 F4 F5 .  .  B0 B1 B2 B3 B4 B5
//   rank 3  .  .  .  F0 F1 F2 F3 F4 F5 B0 B1 B2 B3 B4 B5
//
// With p equal stages and m micro-batches, the idle time (the pipeline bubble) is (p - 1) / (m + p - 1) of
// the step. Every rank holds the activations of all m micro-batches at once. The paper runs the backward
// passes in reverse order; here they ascend, so that gradients are summed in the same order under every
// schedule.

#include "engine/schedule/task_list.h"

namespace baton {

void gpipe(const PipelineShape& /*shape*/, int rank, TaskList& list) {
  list.add_rest(Pass::Forward, rank);
  list.add_rest(Pass::Backward, rank);
}

}  // namespace baton
