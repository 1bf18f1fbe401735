// The link between GPUs, over NCCL. It uses only ncclSend and ncclRecv. NCCL's own reductions promise no
// order of addition, so Baton builds all-reduce and reduce-scatter from messages, and adds in a fixed order
// itself.

#include "engine/device/cuda/nccl_link.h"

#include <ATen/ops/zeros.h>
#include <c10/cuda/CUDAStream.h>
#include <nccl.h>

#include <cstdlib>

#include "base/error.h"

namespace baton {
namespace {

std::string describe_nccl_failure(ncclResult_t result) {
  const std::string detail = ncclGetLastError(nullptr);
  return fmt::format("NCCL failed: {}{}. NCCL_DEBUG=INFO shows more, and transport \"mpi\" does without it.",
                     ncclGetErrorString(result), detail.empty() ? "" : " (" + detail + ")");
}

void check_nccl(ncclResult_t result) {
  if (result != ncclSuccess) throw Error("{}", describe_nccl_failure(result));
}

// Between each pair of ranks, sends and receives match in order. A rank with no part in a transfer makes no
// call. Both ranks must put the same messages into one ncclGroupStart and ncclGroupEnd, because NCCL may
// connect both directions in one handshake.
class NcclLink final : public Link {
 public:
  NcclLink(const Communicator& ranks, const std::vector<int>& peers) {
    ncclUniqueId id{};
    if (ranks.is_first()) check_nccl(ncclGetUniqueId(&id));
    ranks.broadcast(bytes_of(id), 0);
    const Activity::Waiting waiting(ranks.activity());
    check_nccl(ncclCommInitRank(&communicator_, ranks.size(), id, ranks.rank()));
    connect(peers);
  }

  ~NcclLink() override { ncclCommDestroy(communicator_); }
  NcclLink(const NcclLink&) = delete;
  NcclLink& operator=(const NcclLink&) = delete;

  void queue(const std::vector<Message>& sends, const std::vector<Message>& receives) override {
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream().stream();
    check_nccl(ncclGroupStart());
    for (const auto& [peer, tensor] : receives)
      check_nccl(ncclRecv(tensor.data_ptr(), tensor.nbytes(), ncclUint8, peer, communicator_, stream));
    for (const auto& [peer, tensor] : sends)
      check_nccl(ncclSend(tensor.const_data_ptr(), tensor.nbytes(), ncclUint8, peer, communicator_, stream));
    check_nccl(ncclGroupEnd());
  }

  std::string fault() const override {
    ncclResult_t state = ncclSuccess;
    if (const ncclResult_t asked = ncclCommGetAsyncError(communicator_, &state); asked != ncclSuccess)
      state = asked;
    return state == ncclSuccess || state == ncclInProgress ? "" : describe_nccl_failure(state);
  }

 private:
  // NCCL connects two ranks, and allocates their buffers, at the first message in each direction. Sending one
  // now makes that happen before the GPU's memory is full.
  void connect(const std::vector<int>& peers) {
    std::vector<Message> sends;
    std::vector<Message> receives;
    for (const int peer : peers) {
      for (std::vector<Message>* messages : {&sends, &receives})
        messages->push_back({peer, at::zeros({1}, at::device(at::kCUDA))});
    }
    queue(sends, receives);
    c10::cuda::getCurrentCUDAStream().synchronize();
  }

  ncclComm_t communicator_ = nullptr;
};

int nccl_release() {
  int version = 0;
  ncclGetVersion(&version);
  return version;
}

// A rank has a communicator for each kind of parallelism, and their kernels overlap. NCCL allows that only if
// all GPUs launch the kernels in the same order. Transport's rules make the hosts queue them in such an
// order, and this setting makes each GPU follow it. NCCL reads the setting once, at the first launch.
void keep_launch_order() {
  if (nccl_release() < NCCL_VERSION(2, 26, 0)) {
    throw InputError(
        "NCCL {} cannot order the kernels of several communicators, so a job could hang. Install NCCL 2.26 "
        "or later, or set transport to \"mpi\".",
        nccl_version());
  }
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", /*overwrite=*/1);
}

}  // namespace

std::unique_ptr<Link> nccl_link(const Communicator& ranks, const std::vector<int>& peers) {
  // With non-blocking communicators, a call could return before it has queued anything. The variable
  // overrides any argument, so it has to be refused.
  if (const char* blocking = std::getenv("NCCL_COMM_BLOCKING"); blocking != nullptr && *blocking == '0')
    throw InputError("NCCL_COMM_BLOCKING is 0, but Baton needs NCCL's calls to block. Unset it.");
  keep_launch_order();
  return std::make_unique<NcclLink>(ranks, peers);
}

std::string nccl_version() {
  const int version = nccl_release();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace baton
