#include "tests/layers/parallel/threads.h"

#include <gtest/gtest.h>

#include <barrier>
#include <deque>
#include <thread>

namespace baton::testing {
namespace {

// Where the members of one group leave what they send.
struct Board {
  explicit Board(int members) : posts(members), meeting(members) {}

  std::vector<std::pair<std::string, std::vector<at::Tensor>>> posts;
  std::barrier<> meeting;
};

class ThreadPeers final : public Peers {
 public:
  ThreadPeers(Board& board, int index) : board_(board), share_{index, static_cast<int>(board.posts.size())} {}

  GroupRank share() const override { return share_; }

  void exchange(const std::string& what, const std::vector<at::Tensor>& to,
                const std::vector<at::Tensor>& from) const override {
    board_.posts[share_.index] = {what, to};
    board_.meeting.arrive_and_wait();
    ++sent.exchanges;
    for (int peer = 0; peer < share_.count; ++peer) {
      if (peer == share_.index) continue;
      const at::Tensor& arrived = board_.posts[peer].second.at(share_.index);
      EXPECT_EQ(board_.posts[peer].first, what);
      EXPECT_TRUE(arrived.is_contiguous() && from[peer].is_contiguous()) << what;
      EXPECT_TRUE(arrived.dtype() == from[peer].dtype() && arrived.sizes() == from[peer].sizes()) << what;
      from[peer].copy_(arrived);
      sent.bytes += static_cast<int64_t>(to[peer].nbytes());
    }
    board_.meeting.arrive_and_wait();
    board_.posts[share_.index] = {};
  }

  mutable LayerTraffic sent;

 private:
  Board& board_;
  GroupRank share_;
};

}  // namespace

void on_each_rank(int tensor, int experts, const std::function<void(const PeerGroups&)>& work) {
  std::deque<Board> tensor_groups;
  std::deque<Board> expert_groups;
  for (int e = 0; e < experts; ++e) tensor_groups.emplace_back(tensor);
  for (int t = 0; t < tensor; ++t) expert_groups.emplace_back(experts);

  std::deque<std::jthread> threads;
  for (int mp_rank = 0; mp_rank < tensor * experts; ++mp_rank) {
    threads.emplace_back([&, t = mp_rank % tensor, e = mp_rank / tensor] {
      const ThreadPeers tensor_peers(tensor_groups[e], t);
      const ThreadPeers expert_peers(expert_groups[t], e);
      work({&tensor_peers, &expert_peers});
    });
  }
}

LayerTraffic traffic_of(const Peers& peers) { return dynamic_cast<const ThreadPeers&>(peers).sent; }

}  // namespace baton::testing
