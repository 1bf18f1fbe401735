#include "engine/transport/grid.h"

namespace baton {
namespace {

class ConnectedPeers final : public Peers {
 public:
  ConnectedPeers(const Communicator& ranks, const Hardware& hardware)
      : share_{ranks.rank(), ranks.size()}, transport_(hardware.connect(ranks)) {}

  Share share() const override { return share_; }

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
  Share share_;
  std::unique_ptr<Transport> transport_;
};

}  // namespace

Grid::Grid(const Communicator& all, const Plan& plan, const Hardware& hardware)
    : position(plan.position_of(all.rank())),
      seat(plan.seat_at(position)),
      world(all),
      pipeline(all.split(plan.rank_at({position.replica, 0, position.tensor}))),
      replicas(all.split(plan.rank_at({0, position.stage, position.tensor}))),
      tensor(all.split(plan.rank_at({position.replica, position.stage, 0}))),
      to_stages(hardware.connect(pipeline)),
      to_replicas(hardware.connect(replicas)) {
  if (plan.tensor_size > 1) tensor_peers = std::make_unique<ConnectedPeers>(tensor, hardware);
  if (plan.expert_size > 1)
    expert_peers = std::make_unique<ConnectedPeers>(replicas.split(replica() / plan.expert_size), hardware);
  activity().set_stage(stage());
}

}  // namespace baton
