#pragma once

#include <baton/config.h>

#include <memory>

#include "engine/device/hardware.h"
#include "launcher/runtime/job.h"

namespace baton {

// The kernels that a config asks for, on a GPU or on the CPU. BATON_BREAK_KERNEL names one to spoil, which
// shows that the checks work.
std::shared_ptr<const Kernels> kernels_for(const Config& config, bool on_gpu);

// The same kernels, except that each one that fails its check on any rank's GPU is replaced by its portable
// twin, with a warning. All ranks call it together.
std::shared_ptr<const Kernels> checked_kernels(Job& job, const Config& config, at::Device device);

}  // namespace baton
