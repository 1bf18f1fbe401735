#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "engine/comm/grid.h"
#include "engine/plan/bucket.h"
#include "engine/plan/plan.h"
#include "layers/layer.h"

namespace baton {

class Kernels;

inline at::Tensor slice(const at::Tensor& flat, Extent extent) {
  return flat.narrow(0, extent.begin, extent.size());
}

// Gives elements `offset` onward of a parameter, or of one slot of its optimizer state.
using ValueSource = std::function<void(const ParameterSpec&, int64_t offset, std::span<float> values)>;

// The weights of this rank's layers. Every stage that uses a shared weight holds and updates a copy of it.
class Weights {
 public:
  struct Held {
    Bucket bucket;
    std::vector<int> stages;  // Where each of the bucket's layers runs.
    Extent owned;             // What this rank updates: its shard under ZeRO, else everything.
    at::Tensor values;        // The whole bucket, in the compute dtype.
    at::Tensor master;        // The owned extent in fp32. Under fp32 it is a view of `values`.
  };

  Weights(std::span<const LayerSpec> specs, const Plan& plan, const Grid& grid, Precision precision);

  const std::vector<Held>& held() const { return held_; }
  bool sharded() const { return sharded_; }
  int parameter_count() const { return parameter_count_; }  // Of the whole model.

  // What a layer is built with, in the order of its spec.
  std::vector<const Parameter*> parameters_of(int layer, const LayerSpec& spec) const;

  // Points a layer's parameters at a flat accumulator for the bucket, or at none.
  void attach_gradients(int layer, const Bucket& bucket, const at::Tensor& accumulator);

  // Sets the master weights, and the compute weights from them. Does not communicate; `share` must follow.
  void assign(const ValueSource& source);

  // Fills a tensor that covers the owned extent.
  void fill(const Held& held, const at::Tensor& owned, const ValueSource& source) const;

  // Under ZeRO, brings in the other replicas' shards of the compute weights.
  void share() const;

  // The sum of squares of each parameter, by bucket, given the owned extent of a tensor for each bucket.
  // All replicas call it together, and get the same bits however the buckets are sharded.
  std::vector<std::vector<double>> sums_of_squares(const Tensors& owned, const Kernels& kernels) const;

 private:
  const Grid& grid_;
  bool sharded_;
  int parameter_count_ = 0;
  std::vector<Held> held_;
  std::map<std::pair<int, std::string>, Parameter> parameters_;  // By layer and name.
};

// Starts completing a whole bucket of which each replica has its own shard.
std::unique_ptr<Transfer> gather_shards(const Grid& grid, const std::string& what, const Bucket& bucket,
                                        const at::Tensor& whole);

}  // namespace baton
