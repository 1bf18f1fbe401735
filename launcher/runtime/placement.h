#pragma once

#include <functional>
#include <vector>

#include "engine/elastic/phases.h"
#include "launcher/runtime/device.h"

namespace baton {

using Placer = std::function<Placement(std::vector<LayerSpec>)>;

// Plans every phase of a training job for its ranks and their free memory. It warns if the first layout,
// which has `frozen_blocks`, needs more than is free. All ranks call it together.
Phases plan_job(Job& job, const Config& stated, const Device& device, int64_t frozen_blocks,
                std::vector<LayerSpec> specs);

// The same for a job in which nothing freezes.
Placement place_model(Job& job, Config config, const Device& device, std::vector<LayerSpec> specs);

// Plans the config's layout on `ranks` whatever memory they have. A plan's memory is that of training, so it
// says nothing about a model that is only evaluated.
Placement place_without_memory_check(const Communicator& ranks, const Config& stated, const Device& device,
                                     std::vector<LayerSpec> specs, const Notify& notify);

}  // namespace baton
