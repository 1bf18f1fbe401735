#pragma once

// The collectives that a layer uses among its tensor-parallel, sequence-parallel or expert-parallel ranks.
//
// They are built from point-to-point messages, because neither MPI nor NCCL promises the order in which its
// own reductions add. Here the terms of a sum are always added in the order of the ranks, so the bits do not
// depend on the library, the network or the timing.

#include <ATen/core/Tensor.h>
#include <baton/spec.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

using Tensors = std::vector<at::Tensor>;

class Transport;

// Messages that are under way. It keeps their tensors alive.
class Transfer {
 public:
  virtual ~Transfer() = default;

  // Moves the messages along without blocking, and says whether they have all arrived.
  virtual bool done() = 0;

  // Whatever is computed on the tensors' device after this call sees the result. The host may return sooner.
  virtual void wait() = 0;
};

// Every rank of a group must make the same calls in the same order. `what` names the contents for error
// messages, in the same words on every rank. Tensors are contiguous and may be empty, and a list of them has
// one entry for each rank. A group is cheap to copy, and the engine owns its transport.
class ProcessGroup {
 public:
  // A group of one, whose collectives move nothing.
  ProcessGroup() = default;

  // Without a transport, the group only describes a layout to the planner.
  ProcessGroup(Transport* transport, GroupRank place) : transport_(transport), place_(place) {}

  // The same group, whose error messages also name the layer that uses it.
  ProcessGroup used_by(std::string layer) const;

  int rank() const { return place_.index; }
  int size() const { return place_.count; }
  GroupRank place() const { return place_; }

  // Sends `to[p]` to each rank p, and fills `from[p]` with what p sent.
  void all_to_all(std::string_view what, const Tensors& to, const Tensors& from) const;

  // Stacks every rank's `own` along a new first dimension.
  at::Tensor all_gather(std::string_view what, const at::Tensor& own) const;

  // Overwrites `term` with the sum of all ranks' terms, and returns it. The sum is taken in fp32 and rounded
  // once.
  at::Tensor all_reduce(std::string_view what, at::Tensor term) const;

 private:
  // Like `all_to_all`, but it skips this rank's own entries and those that are undefined.
  void exchange(std::string_view what, const Tensors& to, const Tensors& from) const;

  Transport* transport_ = nullptr;
  GroupRank place_;
  std::string layer_;
};

// The groups among which a layer is divided. They are all that a layer knows of other ranks.
struct PeerGroups {
  ProcessGroup tensor;    // These ranks have the same micro-batch, and other shards of the split parameters.
  ProcessGroup experts;   // These have other tokens, and other experts.
  ProcessGroup sequence;  // These have the same micro-batch, and other positions of its samples.

  ModelParallelRank mp_rank() const { return {tensor.place(), experts.place()}; }
};

}  // namespace baton
