#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <baton/layer.h>

namespace baton::layers {

// One group of peers, with what a part of a layer does among them. A group of one moves nothing.
class ProcessGroup {
 public:
  // `name` is the part's, for messages. Without `peers`, a group of several can only be described.
  ProcessGroup(const Peers* peers, GroupRank share, std::string name)
      : peers_(peers), share_(share), name_(std::move(name)) {}

  GroupRank share() const { return share_; }
  bool alone() const { return share_.count == 1; }
  bool is_first() const { return share_.index == 0; }

  // As Peers::exchange, and a rank's entry for itself is copied too.
  void exchange(std::string_view what, const Tensors& to, const Tensors& from) const;

  // Every rank's `own`, along a new first dimension.
  at::Tensor gather(std::string_view what, const at::Tensor& own) const;

  // Overwrites `term` with the sum of all ranks' terms, and returns it. They are added in fp32 in the order
  // of the ranks and rounded once, so every rank gets the same bits.
  at::Tensor sum(std::string_view what, at::Tensor term) const;

  // Of one `sum`.
  int64_t sum_scratch(int64_t elements, at::ScalarType dtype) const;
  LayerTraffic sum_traffic(int64_t bytes) const;

 private:
  const Peers* peers_;
  GroupRank share_;
  std::string name_;
};

}  // namespace baton::layers
