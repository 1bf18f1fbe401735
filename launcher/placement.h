#pragma once

#include "engine/plan/placement.h"
#include "launcher/device.h"

namespace baton {

// Plans for this job's ranks and memory, and warns if the plan needs more. All ranks call it together.
Placement place_model(Job& job, const Config& config, const Device& device);

}  // namespace baton
