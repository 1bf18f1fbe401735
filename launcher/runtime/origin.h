#pragma once

// Tells whether `init_from` still names the weights that a run started from. All ranks call these together.

#include <optional>

#include "engine/run/checkpoint_search.h"
#include "launcher/runtime/job.h"

namespace baton {

// Empty for a model that is not in the hub's cache.
std::string hub_commit(const StoredModel& model);

// The digest of these weights, of which each rank reads a share.
std::string digest_together(const Communicator& world, const TensorSource& tensors);

// What a run's checkpoints record of the model that it starts from. Empty if there is none, or if its weights
// cannot be read. Those of a Hugging Face folder are read whole, a share by each rank.
OriginRecord record_origin(Job& job, const std::optional<StoredModel>& origin);

// Refuses to go on from `checkpoint` if `config`, whose `init_from` gave `origin`, starts from other weights
// than that run did. Returns the record for the run's later checkpoints.
OriginRecord require_same_origin(Job& job, const IntactCheckpoint& checkpoint, const Config& config,
                                 const std::optional<StoredModel>& origin);

}  // namespace baton
