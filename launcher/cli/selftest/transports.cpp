#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>

#include "engine/device/copies.h"
#include "engine/transport/mpi_transport.h"
#include "launcher/cli/selftest/selftest.h"

namespace baton {
namespace {

// In elements of four bytes: nothing, and either side of where MPI and NCCL change their protocols.
constexpr std::array<int64_t, 4> kMessageSizes{1001, 0, 1, 1 << 20};
constexpr int64_t kTimedSize = 1 << 22;
constexpr int kMostPeers = 8;

// Different for every sender, receiver and size.
at::Tensor contents(int from, int to, int64_t size) {
  return at::arange(size, at::kInt).add_((from * 7919 + to * 104729 + size) % 1000003);
}

// Messages between this rank and those some way round a ring from it.
class Exchanges {
 public:
  Exchanges(Transport& transport, const Communicator& ranks, at::Device device)
      : transport_(transport), ranks_(ranks), device_(device) {}

  // Like gradients: several messages to and from each of several peers, in one transfer.
  void all_at_once() {
    std::vector<Message> sends;
    std::vector<Message> receives;
    for (int distance = 1; distance <= std::clamp(ranks_.size() - 1, 1, kMostPeers); ++distance) {
      for (const int64_t size : kMessageSizes) {
        sends.push_back(outgoing(distance, size));
        receives.push_back(incoming(-distance, size));
      }
    }
    transport_.start("the test messages", sends, receives)->wait();
    verify(receives);
  }

  // Like a pipeline: lone messages between neighbours, in which the other ranks take no part.
  void relay(int direction) {
    const auto has_neighbour = [&](int distance) {
      return ranks_.rank() + distance >= 0 && ranks_.rank() + distance < ranks_.size();
    };
    std::vector<Message> receives;
    std::vector<std::unique_ptr<Transfer>> transfers;
    for (const int64_t size : kMessageSizes) {
      if (has_neighbour(-direction))
        transfers.push_back(
            transport_.start("a relay", {}, {receives.emplace_back(incoming(-direction, size))}));
      if (has_neighbour(direction))
        transfers.push_back(transport_.start("a relay", {outgoing(direction, size)}, {}));
    }
    for (const auto& transfer : transfers) transfer->wait();
    verify(receives);
  }

  // What each rank sends and receives in a second, with all at work.
  double bytes_per_second() {
    constexpr int kRounds = 4;
    const Message out = outgoing(1, kTimedSize);
    const Message in = incoming(-1, kTimedSize);
    synchronize(device_);
    ranks_.barrier();
    const Stopwatch clock;
    for (int round = 0; round < kRounds; ++round) transport_.start("a timed message", {out}, {in})->wait();
    synchronize(device_);
    const double rate = kRounds * static_cast<double>(out.tensor.nbytes()) / clock.seconds();
    verify({in});
    return rate;
  }

  const std::string& problem() const { return problem_; }

 private:
  int peer(int distance) const { return (ranks_.rank() + distance + ranks_.size()) % ranks_.size(); }

  Message outgoing(int distance, int64_t size) const {
    return {peer(distance), contents(ranks_.rank(), peer(distance), size).to(device_)};
  }
  Message incoming(int distance, int64_t size) const {
    return {peer(distance), at::zeros({size}, at::TensorOptions(device_).dtype(at::kInt))};
  }

  void verify(const std::vector<Message>& received) {
    for (const auto& [from, tensor] : received) {
      if (problem_.empty() && !tensor.cpu().equal(contents(from, ranks_.rank(), tensor.numel())))
        problem_ = fmt::format("{} bytes from rank {} arrived wrong", tensor.nbytes(), from);
    }
  }

  Transport& transport_;
  const Communicator& ranks_;
  at::Device device_;
  std::string problem_;
};

void test_transport(Transport& transport, std::string_view check, Job& job, at::Device device,
                    Findings& findings) {
  Exchanges exchanges(transport, job.world(), device);
  exchanges.all_at_once();
  exchanges.relay(1);
  exchanges.relay(-1);
  const double rate = exchanges.bytes_per_second();
  findings.add(
      check, exchanges.problem(),
      fmt::format("{:.1f} GB/s to {}", rate / 1e9, job.world().size() > 1 ? "the next rank" : "itself"));
}

void test_copies(Job& job, at::Device device, Findings& findings) {
  job.activity().begin("copying to and from the GPU");
  const CopyStream stream(device);
  const at::Tensor sent = host_buffer({kTimedSize}, at::kInt, device).copy_(contents(1, 2, kTimedSize));
  const at::Tensor returned = staging_buffer({kTimedSize}, at::kInt, device).zero_();
  const at::Tensor on_gpu = at::zeros({kTimedSize}, at::TensorOptions(device).dtype(at::kInt));
  stream.copy(on_gpu, sent).precede_compute();
  stream.copy(returned, on_gpu.add_(1)).wait(job.activity());
  findings.add("copies", returned.equal(sent.add(1)) ? "" : "what came back from the GPU is wrong",
               "to the GPU and back, in order with its computing");
}

}  // namespace

void test_transports(Job& job, const Device& device, Findings& findings) {
  const Communicator& world = job.world();
  const at::Device where = device.hardware.device;
  if (device.gpu) test_copies(job, where, findings);

  if (world.size() > 1) {
    job.activity().begin("testing MPI");
    test_transport(*mpi_transport(world, /*strict=*/false), "transport MPI", job, where, findings);
    test_transport(*mpi_transport(world, /*strict=*/true), "transport MPI, strict", job, where, findings);
  } else {
    findings.skip("transport MPI", "needs two ranks: mpirun -np 2 baton selftest");
  }
  if (device.uses_nccl) {
    test_transport(*nccl_transport(job, world, all_others(world), where), "transport NCCL", job, where,
                   findings);
  } else {
    findings.skip("transport NCCL", "needs a GPU, or an NCCL_HOSTID, for each rank");
  }
}

}  // namespace baton
