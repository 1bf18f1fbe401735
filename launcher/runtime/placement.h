#pragma once

#include "engine/elastic/phases.h"
#include "launcher/runtime/device.h"

namespace baton {

// Plans for this job's ranks and memory, and warns if the layout that it starts in, with `frozen_blocks`,
// needs more. All ranks call it together.
Phases plan_job(Job& job, const Config& stated, const Device& device, int64_t frozen_blocks,
                std::vector<LayerSpec> specs);

// The same for a job in which nothing freezes.
Placement place_model(Job& job, Config config, const Device& device, std::vector<LayerSpec> specs);

}  // namespace baton
