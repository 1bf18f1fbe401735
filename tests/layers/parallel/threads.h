#pragma once

#include <functional>

#include <baton/peers.h>

namespace baton::testing {

// Runs `work` on a thread for each seat of a grid of `tensor` x `experts` ranks, and waits for them. An
// exchange fails the test unless both sides agree on its name, dtype and size.
void on_each_rank(int tensor, int experts, const std::function<void(const PeerGroups&)>& work);

// What this thread has sent to its tensor or expert peers so far.
LayerTraffic traffic_of(const Peers& peers);

}  // namespace baton::testing
