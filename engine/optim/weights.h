#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "engine/plan/placement.h"
#include "engine/transport/grid.h"
#include "layers/layer.h"

namespace baton {

inline at::Tensor slice(const at::Tensor& flat, Extent extent) {
  return flat.narrow(0, extent.begin, extent.size());
}

// Gives elements `offset` onward of a whole parameter, or of one slot of its optimizer state.
using ValueSource = std::function<void(const ParameterSpec&, int64_t offset, std::span<float> values)>;

// The weights of this rank's layers, and the optimizer's state for them.
class Weights {
 public:
  // Its tensors are flat, and undefined until `allocate`.
  struct Held : Holding {
    bool streamed = false;  // ZeRO 3: `values` is only the owned extent.
    at::Tensor values;      // What the layers compute with, on the device.
    at::Tensor master;      // The owned extent in fp32: a view of `values` where that is the same thing.
    Tensors slots;          // The optimizer's, each like `master`.

    at::Tensor owned_values() const { return streamed ? values : slice(values, owned); }
    bool has_separate_master() const { return !master.is_alias_of(values); }
  };

  Weights(const Placement& placement, const Grid& grid, at::Device device, Precision precision, size_t slots);

  std::vector<Held>& held() { return held_; }
  const std::vector<Held>& held() const { return held_; }

  // For each parameter of the whole model, in the order of the buckets, the first layer that uses it.
  const std::vector<int>& first_users() const { return first_users_; }

  // What a layer is built with, in the order of its spec.
  std::vector<const Parameter*> parameters_of(int layer, const LayerSpec& spec) const;

  // Points one of the two tensors of a layer's parameters at a flat buffer for the whole bucket, or at none.
  void attach(int layer, const Bucket& bucket, at::Tensor Parameter::* member, const at::Tensor& flat);

  // Takes a bucket's memory. Its optimizer state starts at zero.
  void allocate(Held& held);
  void release(Held& held);

  // Fills a tensor that covers the owned extent.
  void fill(const Held& held, const at::Tensor& owned, const ValueSource& source) const;

  // After the master weights have been set. All replicas call this and the next two together.
  void adopt_masters() const;

  // After an update: brings in the other replicas' shards of the weights, and the first one's buffers.
  void share() const;

  // After a step that is skipped: undoes what it did to the buffers.
  void restore_buffers() const;

 private:
  void gather(const std::function<bool(const Held&)>& needs_it) const;

  const Grid& grid_;
  at::TensorOptions compute_;
  at::TensorOptions state_;
  size_t slots_;
  std::vector<int> first_users_;
  std::vector<Held> held_;
  std::map<std::pair<int, std::string>, Parameter> parameters_;  // By layer and name.
};

// Starts completing a whole bucket of which each copy has its own shard.
std::unique_ptr<Transfer> gather_shards(const Grid& grid, const std::string& what, const Holding& holding,
                                        const at::Tensor& whole);

}  // namespace baton
