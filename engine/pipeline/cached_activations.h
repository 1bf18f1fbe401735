#pragma once

#include <baton/layer.h>

namespace baton {

// Lets a step's micro-batches start past the frozen layers whose outputs are already known.
class CachedActivations {
 public:
  virtual ~CachedActivations() = default;

  // From 0 to the count of frozen layers. The same on all ranks that work on the micro-batch.
  virtual int first_layer(int slot) const = 0;

  // Called before each layer from `first_layer` through the first unfrozen one, and gives that layer's input.
  // `input` is what the layer before gave, and empty if that was skipped.
  virtual Payload enter(int slot, int layer, Payload input) = 0;
};

}  // namespace baton
