#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "engine/optim/weights.h"

namespace baton {

// Sums a step's gradients in an order that no layout changes. Each use of a bucket has its own accumulator,
// which a gradient group fills from zero, micro-batch by micro-batch. After each round the replicas swap
// shards, and a shard's owner adds the groups in ascending order. Last, a shared weight's uses are added.
// For experts, the groups that expert peers run side by side count as one, and only their copies swap.
class Gradients {
 public:
  Gradients(Weights& weights, const Plan& plan, const DeviceMesh& mesh, at::Device device);

  // Before a layer adds a micro-batch's gradients.
  void open(int layer);

  // After it has, or would have for a slot that is empty here. At the end of a round this starts the layer's
  // exchange, which goes on behind the rest of the backward pass; so all replicas call it in the same order.
  void close(int layer, int slot);

  // Moves the exchanges along without blocking.
  void poll();

  // Ends the step. Gives the gradient of the owned range of each held bucket, to use and to overwrite, or an
  // undefined tensor for one that does not train.
  Tensors finish();

 private:
  struct Use {
    const Weights::FlatParameter* flat = nullptr;
    int layer = 0;
    at::Tensor accumulator;  // The whole bucket. Under ZeRO 2, only from `open` to its exchange's end.
    at::Tensor total;        // This replica's shard, over the groups so far. May be a view of `accumulator`.
    bool filling = false;
  };

  struct Exchange {
    Use* use = nullptr;
    int64_t round = 0;
    Tensors parts;  // This replica's shard of each of the round's groups, ascending.
    std::unique_ptr<Transfer> transfer;
  };

  at::Tensor new_buffer(int64_t size) const;
  bool has_group(const Use& use, int64_t round, int copy) const;
  void start_filling(Use& use);
  Use& use_of(const Weights::FlatParameter& flat, int layer);
  void start_exchange(Use& use, int64_t round);
  void finish_oldest_exchange();
  Use& add_uses(const Weights::FlatParameter& flat);

  Weights& weights_;
  const Plan& plan_;
  const DeviceMesh& mesh_;
  at::Device device_;
  std::vector<std::vector<Use>> uses_;  // By layer.
  std::deque<Exchange> exchanges_;
};

}  // namespace baton
