#pragma once

#include <optional>

#include "configs/config.h"
#include "engine/device/accelerator.h"
#include "launcher/job.h"

namespace baton {

struct OpenCard : Card {
  int sharers = 1;  // The job's ranks that use it.
};

// Gives each of a node's ranks the next card that it can see, or none of the job's ranks one. All ranks call
// it together.
std::optional<OpenCard> open_card(Job& job, DeviceChoice choice);

}  // namespace baton
