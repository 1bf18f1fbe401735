#pragma once

#include <memory>
#include <string>

#include "engine/device/accelerator.h"

namespace baton {

// One NCCL communicator for all of `ranks`, on the current device, already connected to `peers`.
std::unique_ptr<Link> nccl_link(const Communicator& ranks, const std::vector<int>& peers);

std::string nccl_version();

}  // namespace baton
