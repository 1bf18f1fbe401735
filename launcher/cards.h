#pragma once

#include <optional>

#include "configs/config.h"
#include "engine/device/accelerator.h"
#include "launcher/job.h"

namespace baton {

// Gives each of a node's ranks the next card that it can see, or none of the job's ranks one. All ranks call
// it together.
std::optional<Card> open_card(Job& job, DeviceChoice choice);

}  // namespace baton
