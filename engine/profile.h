#pragma once

#include <baton/config.h>
#include <baton/spec.h>
#include <c10/core/Device.h>

#include <vector>

#include "engine/comm/communicator.h"

namespace baton {

// Replaces each layer's cost by the time that its passes take on the first rank, scaled to the same total.
// Builds one layer at a time, and only one of each kind; of a divided layer, the largest part, whose
// exchanges are left to the planner. All ranks call it together.
void profile_costs(std::vector<LayerSpec>& specs, const Config& config, at::Device device,
                   const Communicator& world);

}  // namespace baton
