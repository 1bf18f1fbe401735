#pragma once

#include <baton/layer.h>

namespace baton {

// Lets a step's micro-batches start past the frozen layers whose outputs are already known.
class CachedActivations {
 public:
  virtual ~CachedActivations() = default;

  // From 0 to the count of frozen layers. The same on all ranks that work on the micro-batch.
  virtual int first_layer(int slot) const = 0;

  // Gives the input of each layer from that one to the first live one, on the rank that holds the layer.
  // `input` is what the layer before gave, and empty if that was skipped.
  virtual Payload enter(int slot, int layer, Payload input) = 0;
};

}  // namespace baton
