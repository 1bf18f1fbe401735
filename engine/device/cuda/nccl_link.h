#pragma once

#include <memory>
#include <string>

#include "engine/device/accelerator.h"

namespace baton {

// One NCCL communicator for all of `ranks`, on the current device.
std::unique_ptr<Link> nccl_link(const Communicator& ranks);

std::string nccl_version();

}  // namespace baton
