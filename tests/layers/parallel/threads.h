#pragma once

#include <baton/process_group.h>

#include <functional>

namespace baton::testing {

// Runs `work` on a thread for each rank of a mesh of `tensor` x `experts`, and waits for them. A transfer
// fails the test unless both sides agree on its name, dtype and size.
void on_each_rank(int tensor, int experts, const std::function<void(const PeerGroups&)>& work);

struct SentSoFar {
  LayerTraffic tensor;
  LayerTraffic experts;
};

// What the calling thread has sent in each of its two groups.
const SentSoFar& sent_so_far();

}  // namespace baton::testing
