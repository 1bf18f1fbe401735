#pragma once

#include <baton/config.h>

#include <optional>

#include "engine/device/accelerator.h"
#include "launcher/runtime/job.h"

namespace baton {

// Gives each of a node's ranks the next GPU that it can see, or none of the job's ranks one. All ranks call
// it together.
std::optional<GpuInfo> open_gpu(Job& job, DeviceChoice choice);

}  // namespace baton
