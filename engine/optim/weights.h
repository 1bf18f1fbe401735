#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "engine/plan/placement.h"
#include "engine/transport/device_mesh.h"
#include <baton/layer.h>

namespace baton {

inline at::Tensor slice(const at::Tensor& flat, IndexRange range) {
  return flat.narrow(0, range.begin, range.size());
}

// Gives elements `offset` onward of a whole parameter, or of one slot of its optimizer state.
using ValueSource = std::function<void(const ParameterSpec&, int64_t offset, std::span<float> values)>;

// The weights of this rank's layers, and the optimizer's state for them.
class Weights {
 public:
  // Its tensors are flat, and undefined until `allocate`.
  struct FlatParameter : BucketPlacement {
    bool streamed = false;  // ZeRO 3: `values` is only the owned range.
    at::Tensor values;      // What the layers compute with, on the device.
    at::Tensor master;      // The owned range in fp32: a view of `values` where that is the same thing.
    Tensors slots;          // The optimizer's, each like `master`.

    at::Tensor owned_values() const { return streamed ? values : slice(values, owned); }
    bool has_separate_master() const { return !master.is_alias_of(values); }
  };

  Weights(const Placement& placement, const DeviceMesh& mesh, at::Device device, Precision precision, size_t slots);

  std::vector<FlatParameter>& flat() { return flats_; }
  const std::vector<FlatParameter>& flat() const { return flats_; }

  // For each parameter of the whole model, in the order of the buckets, the first layer that uses it.
  const std::vector<int>& first_users() const { return first_users_; }

  // What a layer is built with, in the order of its spec.
  std::vector<const Parameter*> parameters_of(int layer, const LayerSpec& spec) const;

  // Points one of the two tensors of a layer's parameters at a flat buffer for the whole bucket, or at none.
  void attach(int layer, const Bucket& bucket, at::Tensor Parameter::* member, const at::Tensor& flat);

  // Takes a bucket's memory. Its optimizer state starts at zero.
  void allocate(FlatParameter& flat);
  void release(FlatParameter& flat);

  // Fills a tensor that covers the owned range.
  void fill(const FlatParameter& flat, const at::Tensor& owned, const ValueSource& source) const;

  // After the master weights have been set. All replicas call this and the next two together.
  void adopt_masters() const;

  // After an update: brings in the other replicas' shards of the weights, and the first one's buffers.
  void share() const;

  // After a step that is skipped: undoes what it did to the buffers.
  void restore_buffers() const;

 private:
  void gather(const std::function<bool(const FlatParameter&)>& needs_it) const;

  const DeviceMesh& mesh_;
  at::TensorOptions compute_;
  at::TensorOptions state_;
  size_t slots_;
  std::vector<int> first_users_;
  std::vector<FlatParameter> flats_;
  std::map<std::pair<int, std::string>, Parameter> parameters_;  // By layer and name.
};

// Starts completing a whole bucket of which each copy has its own shard.
std::unique_ptr<Transfer> gather_shards(const DeviceMesh& mesh, const std::string& what, const BucketPlacement& placed,
                                        const at::Tensor& whole);

}  // namespace baton
