#pragma once

#include "engine/optim/weights.h"

namespace baton {

// Moves master weights and optimizer state from one layout of a job's ranks to another of the same tensor and
// expert sizes, straight from rank to rank. It allocates the new tensors and frees the old ones a bucket at a
// time, and leaves `old_weights` empty. All ranks call it together.
void reshard(const Placement& old_placement, Weights& old_weights, const Placement& placement,
             Weights& weights, const Communicator& world);

}  // namespace baton
