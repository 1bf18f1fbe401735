#pragma once

#include <memory>

#include "engine/comm/communicator.h"
#include "engine/device/hardware.h"
#include "engine/device/transport.h"
#include "engine/plan/placement.h"
#include <baton/peers.h>

namespace baton {

// A job's ranks as replicas x stages x tensor ranks, seen from one of them. All ranks construct it together.
struct DeviceMesh {
  DeviceMesh(const Communicator& all, const Placement& placement, const Hardware& hardware);

  int stage() const { return position.stage; }
  int replica() const { return position.replica; }
  Activity& activity() const { return world.activity(); }
  PeerGroups peers() const { return {tensor_peers.get(), expert_peers.get()}; }

  MeshCoordinate position;
  ModelParallelRank mp_rank;

  // In each of the three, the ranks differ from this one in one coordinate only.
  Communicator world;
  Communicator pipeline;
  Communicator replicas;
  Communicator tensor;

  std::unique_ptr<Transport> to_stages;
  std::unique_ptr<Transport> to_replicas;
  std::unique_ptr<Peers> tensor_peers;  // Null in a group of one, like the next.
  std::unique_ptr<Peers> expert_peers;
};

}  // namespace baton
