#include "engine/transport/device_mesh.h"

#include <set>

namespace baton {
namespace {

class ConnectedPeers final : public Peers {
 public:
  ConnectedPeers(const Communicator& ranks, const Hardware& hardware)
      : share_{ranks.rank(), ranks.size()}, transport_(hardware.connect(ranks, all_others(ranks))) {}

  GroupRank share() const override { return share_; }

  void exchange(const std::string& what, const std::vector<at::Tensor>& to,
                const std::vector<at::Tensor>& from) const override {
    std::vector<Message> sends;
    std::vector<Message> receives;
    for (int peer = 0; peer < share_.count; ++peer) {
      if (peer == share_.index) continue;
      sends.push_back({peer, to.at(peer)});
      receives.push_back({peer, from.at(peer)});
    }
    transport_->start(what, std::move(sends), std::move(receives))->wait();
  }

 private:
  GroupRank share_;
  std::unique_ptr<Transport> transport_;
};

// The other stages that this one passes activations to or from, or shares a weight with.
std::vector<int> stage_peers(const Placement& placement, const MeshCoordinate& position) {
  const Plan& plan = placement.plan;
  std::set<int> peers;
  for (const int chunk : plan.chunks_of(position.stage)) {
    if (chunk > 0) peers.insert(plan.schedule.rank_of_chunk[chunk - 1]);
    if (chunk + 1 < std::ssize(plan.chunks)) peers.insert(plan.schedule.rank_of_chunk[chunk + 1]);
  }
  for (const BucketPlacement& placed : bucket_placements_at(placement, position)) {
    if (placed.is_on(position.stage)) peers.insert(placed.stages.begin(), placed.stages.end());
  }
  peers.erase(position.stage);
  return {peers.begin(), peers.end()};
}

}  // namespace

DeviceMesh::DeviceMesh(const Communicator& all, const Placement& placement, const Hardware& hardware)
    : position(placement.plan.coordinate_of(all.rank())),
      mp_rank(placement.plan.mp_rank_at(position)),
      world(all),
      pipeline(all.split(placement.plan.rank_at({position.replica, 0, position.tensor}))),
      replicas(all.split(placement.plan.rank_at({0, position.stage, position.tensor}))),
      tensor(all.split(placement.plan.rank_at({position.replica, position.stage, 0}))),
      to_stages(hardware.connect(pipeline, stage_peers(placement, position))),
      to_replicas(hardware.connect(replicas, all_others(replicas))) {
  const Plan& plan = placement.plan;
  if (plan.tensor_size > 1) tensor_peers = std::make_unique<ConnectedPeers>(tensor, hardware);
  if (plan.expert_size > 1)
    expert_peers = std::make_unique<ConnectedPeers>(replicas.split(replica() / plan.expert_size), hardware);
  activity().set_stage(stage());
}

}  // namespace baton
