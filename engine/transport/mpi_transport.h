#pragma once

#include <memory>

#include "engine/device/transport.h"

namespace baton {

// Takes tensors on any device; a GPU's pass through pinned memory. A `strict` transport does block in
// `start`, and checks that both sides mean the same message.
std::unique_ptr<Transport> mpi_transport(const Communicator& ranks, bool strict);

}  // namespace baton
