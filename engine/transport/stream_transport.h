#pragma once

#include <functional>
#include <memory>
#include <string>

#include "engine/device/accelerator.h"
#include "layers/parallel/transport.h"

namespace baton {

// Ends the job. It is called from the watchdog's thread, because the thread that computes may be blocked
// forever.
using FailJob = std::function<void(const std::string& message)>;

// Moves tensors on `device` over `link`, on a stream of its own. A transfer begins after the computation that
// was queued before it. Waiting for a transfer blocks the compute stream, but not the host.
std::unique_ptr<Transport> stream_transport(std::unique_ptr<Link> link, at::Device device, Activity& activity,
                                            FailJob fail);

}  // namespace baton
