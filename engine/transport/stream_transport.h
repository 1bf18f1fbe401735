#pragma once

#include <functional>
#include <memory>
#include <string>

#include "engine/device/accelerator.h"
#include "engine/device/transport.h"

namespace baton {

// Ends the job. It is called on another thread than the one that computes, which may be blocked for good.
using FailJob = std::function<void(const std::string& message)>;

// Moves tensors on `device` over a link, on a stream of its own. A transfer begins after the computing that
// was queued before it, and waiting for it holds up the compute stream but not the host.
std::unique_ptr<Transport> stream_transport(std::unique_ptr<Link> link, at::Device device, Activity& activity,
                                            FailJob fail);

}  // namespace baton
