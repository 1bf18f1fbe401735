#include "engine/device/cuda/nccl_link.h"

#include <c10/cuda/CUDAStream.h>
#include <nccl.h>

#include <cstdlib>

#include "configs/error.h"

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

// Only sends and receives: NCCL's reductions promise no order of addition. They match in order between each
// pair of ranks, and a rank with no part in a group makes no call. The two must group them alike, as NCCL may
// connect both directions in one handshake.
class NcclLink final : public Link {
 public:
  explicit NcclLink(const Communicator& ranks) {
    ncclUniqueId id{};
    if (ranks.is_first()) check_nccl(ncclGetUniqueId(&id));
    ranks.broadcast(bytes_of(id), 0);
    const Activity::Waiting waiting(ranks.activity());
    check_nccl(ncclCommInitRank(&communicator_, ranks.size(), id, ranks.rank()));
  }

  ~NcclLink() override { ncclCommDestroy(communicator_); }
  NcclLink(const NcclLink&) = delete;
  NcclLink& operator=(const NcclLink&) = delete;

  // The first message each way between two ranks blocks the host here until both have come to it.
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
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

std::unique_ptr<Link> nccl_link(const Communicator& ranks) {
  // A call could then return before it has queued anything. The variable overrides any argument.
  if (const char* blocking = std::getenv("NCCL_COMM_BLOCKING"); blocking != nullptr && *blocking == '0')
    throw InputError("NCCL_COMM_BLOCKING is 0, but Baton needs NCCL's calls to block. Unset it.");
  return std::make_unique<NcclLink>(ranks);
}

std::string nccl_version() {
  int version = 0;
  ncclGetVersion(&version);
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace baton
