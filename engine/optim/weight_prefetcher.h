#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "engine/optim/weights.h"

namespace baton {

// ZeRO stage 3, as in FSDP: a layer's weights are whole only while it runs, and the next layer's are
// all-gathered meanwhile. All replicas make the same calls, whether or not they have a micro-batch. Without
// ZeRO 3 it does nothing.
class WeightPrefetcher {
 public:
  WeightPrefetcher(Weights& weights, const DeviceMesh& mesh);

  // Queues a layer. The whole step's layers are queued in their order, before the first `enter`.
  void expect(int layer);

  // Makes the weights of the earliest queued layer whole, and frees those of the one before.
  void enter(int layer);

  // After the last.
  void leave();

  // Moves the gathering along without blocking.
  void poll() const;

 private:
  struct Part {
    const FlatParameter* flat = nullptr;
    at::Tensor whole;
    std::unique_ptr<Transfer> transfer;
  };

  std::vector<Part> start_gathering(int layer) const;

  Weights& weights_;
  const DeviceMesh& mesh_;
  std::map<int, std::vector<const FlatParameter*>> sharded_;  // By layer.
  std::deque<int> expected_;
  std::vector<Part> ahead_;  // For the first of those, or empty.
  std::optional<int> running_;
};

}  // namespace baton
