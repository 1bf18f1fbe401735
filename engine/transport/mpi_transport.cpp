// The transport over MPI. A transfer posts its receives and then its sends, without blocking. MPI is given
// only host memory, so tensors on a GPU are staged through pinned buffers:
//
//   sender's GPU -> pinned buffer -> MPI -> pinned buffer -> receiver's GPU
//
// The first copy finishes before `start` returns. The last one begins when `done` or `wait` finds that all of
// the transfer's messages have completed.
//
// A collective posts each of its exchanges when a poll finds the one before done. That moment differs from
// rank to rank, so each collective has a tag of its own. Every wait polls all collectives, those of
// other transports too, so that none keeps its next exchange back while this rank waits for something else.

#include "engine/transport/mpi_transport.h"

#include <list>
#include <utility>

#include "base/error.h"
#include "engine/comm/polling.h"
#include "engine/device/copies.h"
#include "engine/device/memory.h"

namespace baton {
namespace {

using CopyList = std::vector<std::pair<at::Tensor, at::Tensor>>;  // To and from.

// Replaces each tensor that is on a GPU with a pinned buffer. Returns the pairs (GPU tensor, buffer).
CopyList stage(std::vector<Message>& messages) {
  CopyList staged;
  for (auto& [peer, tensor] : messages) {
    if (tensor.is_cpu() || tensor.numel() == 0) continue;
    const at::Tensor pinned = staging_buffer(tensor.sizes(), tensor.scalar_type(), tensor.device());
    staged.emplace_back(std::exchange(tensor, pinned), pinned);
  }
  return staged;
}

void advance_collectives();

class MpiTransfer final : public Transfer {
 public:
  // `stream` is made when a tensor on a GPU first needs it.
  MpiTransfer(const Communicator& ranks, std::optional<CopyStream>& stream, const std::string& what,
              std::vector<Message> sends, std::vector<Message> receives, bool synchronous, int tag = 0)
      : activity_(ranks.activity()),
        operation_(describe_transfer(what, sends, receives)),
        sends_(std::move(sends)),
        receives_(std::move(receives)),
        uploads_(stage(receives_)) {
    for (const auto& [peer, tensor] : receives_) ranks.receive(peer, memory_of(tensor), requests_, tag);

    CopyList downloads = stage(sends_);
    if (const CopyList& any = downloads.empty() ? uploads_ : downloads; !any.empty()) {
      if (!stream) stream.emplace(any.front().first.device());
      stream_ = stream;
    }
    if (!downloads.empty()) {
      // The host waits for the copy here. If it put the send off instead, nothing would post the send while
      // the host was blocked on something else, and the peer could wait forever.
      for (auto& [on_gpu, pinned] : downloads) std::swap(on_gpu, pinned);
      stream_->copy(downloads).wait(activity_);
    }
    for (const auto& [peer, tensor] : sends_)
      ranks.send(peer, memory_of(tensor), requests_, synchronous, tag);
  }

  bool done() override { return has_arrived() && upload_.done(); }

  void wait() override {
    activity_.begin(operation_);
    if (deliver()) return;
    const Activity::Waiting waiting(activity_);
    poll_until([this] {
      advance_collectives();
      return deliver();
    });
  }

  // Like `wait`, if that would not block. Returns whether it was so.
  bool deliver() {
    if (!has_arrived()) return false;
    upload_.precede_compute();
    return true;
  }

  const std::string& operation() const { return operation_; }

 private:
  // Whether MPI has finished. The first time that it has, this starts the copies to the GPU.
  bool has_arrived() {
    if (!requests_.done()) return false;
    if (!uploads_.empty()) upload_ = stream_->copy(std::exchange(uploads_, {}));
    return true;
  }

  Activity& activity_;
  std::string operation_;
  std::vector<Message> sends_;
  std::vector<Message> receives_;
  CopyList uploads_;
  std::optional<CopyStream> stream_;
  Requests requests_;
  Copy upload_;
};

class MpiCollective;
thread_local std::list<MpiCollective*> unfinished_collectives;

class MpiCollective final : public Transfer {
 public:
  MpiCollective(const Communicator& ranks, std::optional<CopyStream>& stream, int tag, std::string what,
                std::vector<Exchange> exchanges)
      : ranks_(ranks), stream_(stream), tag_(tag), what_(std::move(what)), exchanges_(std::move(exchanges)) {
    if (!advance()) unfinished_collectives.push_back(this);
  }
  ~MpiCollective() override { unfinished_collectives.remove(this); }
  MpiCollective(const MpiCollective&) = delete;
  MpiCollective& operator=(const MpiCollective&) = delete;

  bool done() override {
    if (!current_) return true;
    advance_collectives();
    return !current_;
  }

  void wait() override {
    if (!current_) return;
    ranks_.activity().begin(current_->operation());
    const Activity::Waiting waiting(ranks_.activity());
    poll_until([this] { return done(); });
  }

  // Returns whether the last exchange is done.
  bool advance() {
    for (; next_ < exchanges_.size(); ++next_) {
      const Exchange& exchange = exchanges_[next_];
      if (!current_) {
        current_ = std::make_unique<MpiTransfer>(ranks_, stream_, what_, exchange.sends, exchange.receives,
                                                 /*synchronous=*/false, tag_);
      }
      if (!current_->deliver()) return false;
      exchange.add_up();
      current_.reset();
      ranks_.activity().beat();
    }
    return true;
  }

 private:
  const Communicator& ranks_;
  std::optional<CopyStream>& stream_;
  int tag_;
  std::string what_;
  std::vector<Exchange> exchanges_;
  size_t next_ = 0;
  std::unique_ptr<MpiTransfer> current_;  // Null once all are done.
};

void advance_collectives() {
  unfinished_collectives.remove_if([](MpiCollective* one) { return one->advance(); });
}

class MpiTransport final : public Transport {
 public:
  MpiTransport(const Communicator& ranks, bool strict) : ranks_(ranks.duplicate()), strict_(strict) {}

  std::unique_ptr<Transfer> start(const std::string& what, std::vector<Message> sends,
                                  std::vector<Message> receives) override {
    if (strict_) check_identities(what, sends, receives);
    auto transfer =
        std::make_unique<MpiTransfer>(ranks_, stream_, what, std::move(sends), std::move(receives), strict_);
    if (strict_) transfer->wait();
    return transfer;
  }

  std::unique_ptr<Transfer> start_collective(const std::string& what,
                                             std::vector<Exchange> exchanges) override {
    if (strict_) return Transport::start_collective(what, std::move(exchanges));
    last_tag_ = last_tag_ % Communicator::kLargestTag + 1;
    return std::make_unique<MpiCollective>(ranks_, stream_, last_tag_, what, std::move(exchanges));
  }

 private:
  using Label = std::array<char, 256>;

  static Label label(const std::string& what, const Message& message) {
    Label text{};
    fmt::format_to_n(text.data(), text.size() - 1, "{} ({} bytes)", what, message.tensor.nbytes());
    return text;
  }

  void check_identities(const std::string& what, const std::vector<Message>& sends,
                        const std::vector<Message>& receives) const {
    ranks_.activity().begin("announcing " + what);
    std::vector<Label> told(sends.size());
    std::vector<Label> heard(receives.size());
    Requests requests;
    for (size_t i = 0; i < receives.size(); ++i)
      ranks_.receive(receives[i].peer, bytes_of(heard[i]), requests);
    for (size_t i = 0; i < sends.size(); ++i) {
      told[i] = label(what, sends[i]);
      ranks_.send(sends[i].peer, bytes_of(told[i]), requests, /*synchronous=*/true);
    }
    requests.wait(ranks_.activity());
    for (size_t i = 0; i < receives.size(); ++i) {
      if (const Label expected = label(what, receives[i]); heard[i] != expected) {
        throw Error("expected {} but was sent {}. This is a fault in Baton; please report it.",
                    expected.data(), heard[i].data());
      }
    }
  }

  Communicator ranks_;
  bool strict_;
  std::optional<CopyStream> stream_;
  int last_tag_ = 0;
};

}  // namespace

std::unique_ptr<Transport> mpi_transport(const Communicator& ranks, bool strict) {
  return std::make_unique<MpiTransport>(ranks, strict);
}

}  // namespace baton
