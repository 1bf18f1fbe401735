// The interleaved 1F1B schedule (Narayanan et al., 2021), which Megatron-LM calls a virtual pipeline. The
// model is cut into v chunks for each of the p ranks, and chunk c is on rank c mod p, so a micro-batch goes
// through the ranks v times. Each pass is v times shorter, and so is the bubble. The price is v times as many
// transfers, and more activations held during the warm-up.
//
// The picture has p = 3 and v = 2. Capitals are passes on a rank's first chunk, and lower case on its second.
//
//   rank 0  F0 F1 F2 f0 f1 f2 F3 F4 b0 F5 b1 .  f3 b2 f4 B0 f5 B1 B2 .  b3 .  b4 .  b5 B3 B4 B5
//   rank 1  .  F0 F1 F2 f0 f1 f2 b0 F3 b1 F4 b2 F5 B0 f3 B1 f4 B2 f5 b3 .  b4 .  b5 B3 B4 B5
//   rank 2  .  .  F0 F1 F2 f0 b0 f1 b1 f2 b2 F3 B0 F4 B1 F5 B2 f3 b3 f4 b4 f5 b5 B3 B4 B5

#include <algorithm>

#include "engine/schedule/task_list.h"

namespace baton {

// A rank takes a group of p micro-batches through one chunk before it turns to its next chunk. With fewer
// than p in a group, it would have to wait for the first of them to come back from the last rank. So when p
// does not divide the number of micro-batches, the remainder is spread over the groups, and makes no short
// group.
void interleaved_one_f_one_b(const PipelineShape& shape, int rank, TaskList& list) {
  const int groups = std::max(1, shape.micro_batches / shape.stages);
  const auto group_size = [&](int group) { return (shape.micro_batches + groups - 1 - group) / groups; };
  std::vector<int> local_chunks;  // For each forward pass, which of the rank's v chunks it is on.
  for (int group = 0; group < groups; ++group) {
    for (int local = 0; local < shape.chunks; ++local)
      local_chunks.insert(local_chunks.end(), group_size(group), local);
  }

  // The warm-up has two forward passes for each later rank. One would be enough, but the second leaves time
  // for the transfers.
  const int warm_up = (shape.chunks - 1) * group_size(0) + 2 * (shape.stages - 1 - rank);
  for (int i = 0; i < std::ssize(local_chunks) + warm_up; ++i) {
    if (i < std::ssize(local_chunks)) list.add(Pass::Forward, local_chunks[i] * shape.stages + rank);
    if (i >= warm_up)
      list.add(Pass::Backward, (shape.chunks - 1 - local_chunks[i - warm_up]) * shape.stages + rank);
  }
}

}  // namespace baton
