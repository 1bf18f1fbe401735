#pragma once

#include <memory>

#include "engine/comm/communicator.h"
#include "layers/parallel/transport.h"

namespace baton {

// A transport for tensors on any device. A `strict` one checks that callers keep Transport's rules: it blocks
// in `start` until the transfer is done, and verifies that both sides give a message the same name and size.
std::unique_ptr<Transport> mpi_transport(const Communicator& ranks, bool strict);

}  // namespace baton
