#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include <baton/spec.h>

namespace baton {

// The ranks that hold the parts of one layer, as that layer sees them. It is all that a layer knows of ranks.
// They run the same passes in the same order, and each must make every call.
class Peers {
 public:
  virtual ~Peers() = default;

  virtual GroupRank share() const = 0;

  // Sends `to[p]` to each other peer p and fills `from[p]` from it; a rank's own two entries are ignored.
  // Tensors are contiguous and may be empty. `what` names them, in the same words on every peer.
  virtual void exchange(const std::string& what, const std::vector<at::Tensor>& to,
                        const std::vector<at::Tensor>& from) const = 0;
};

// Either is null where this rank has no such peers. They outlive the layer.
struct PeerGroups {
  const Peers* tensor = nullptr;   // Have the same micro-batch, and other parts of the split parameters.
  const Peers* experts = nullptr;  // Have other micro-batches, and other experts.

  ModelParallelRank mp_rank() const {
    return {tensor != nullptr ? tensor->share() : GroupRank{}, experts != nullptr ? experts->share() : GroupRank{}};
  }
};

}  // namespace baton
