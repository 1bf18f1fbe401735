#include "engine/device/accelerator.h"

#include <ATen/ops/ones.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>

#include "engine/device/copies.h"
#include "engine/device/memory.h"
#include "layers/kernels/kernels.h"
#include "tests/fake_gpu/fake_gpu.h"

namespace baton::fake_gpu {
namespace {

bool is_planted(std::string_view mistake) { return setting("FAKE_GPU_PLANT") == mistake; }

// The portable kernels, with the mistakes that code which has only ever run on a CPU makes.
class FakeGpuKernels final : public Kernels {
 public:
  std::string name() const override { return "fake_gpu"; }

  // As if only the head, on whichever rank has it, were slow.
  std::vector<std::string> take_slow_paths() const override {
    if (!took_head_.exchange(false) || !is_planted("slow_path")) return {};
    return {"the head is slow"};
  }
  LossResult head_loss(const at::Tensor& x, const at::Tensor& w, const at::Tensor& bias,
                       const at::Tensor& targets, const LossOptions& options) const override {
    took_head_ = true;
    return Kernels::head_loss(x, w, bias, targets, options);
  }

  Attended attend(const at::Tensor& qkv, const AttentionOptions& options) const override {
    const at::Tensor& bounds = options.sequences.cu_seqlens;
    if (options.document_starts.defined() && (!bounds.defined() || bounds.device() != qkv.device()))
      die("documents came without their cu_seqlens");
    return Kernels::attend(qkv, options);
  }

  Normalized norm(const at::Tensor& x, const at::Tensor& gain, const at::Tensor& bias,
                  const NormOptions& options) const override {
    // The shape of the tests' micro-batch, so that the mistakes get past the check at start-up.
    if (x.numel() == 2 * 24 * 48 && x.size(-1) == 48) {
      if (is_planted("wrong_device")) x.mul_(at::ones({x.size(-1)}));
      if (is_planted("host_read"))
        static_cast<void>(*static_cast<const volatile char*>(gain.const_data_ptr()) + 0);
      if (is_planted("item")) static_cast<void>(gain[0].item<double>());
      if (is_planted("missing_wait")) {
        const at::Tensor late = gain.new_empty(gain.sizes());
        const Copy copy = CopyStream(gain.device()).copy(late, gain);
        return Kernels::norm(x, late, bias, options);
      }
    }
    return Kernels::norm(x, gain, bias, options);
  }

 private:
  mutable std::atomic<bool> took_head_ = false;
};

// Like NCCL it has no tags, and a transfer is over only once both sides have started it.
class FakeGpuLink final : public Link {
 public:
  FakeGpuLink(const Communicator& ranks, const std::vector<int>& peers)
      : ranks_(ranks.duplicate()), peers_(peers) {}

  void queue(const std::vector<Message>& sends, const std::vector<Message>& receives) override {
    for (const auto* messages : {&sends, &receives}) {
      for (const Message& message : *messages) {
        if (message.peer != ranks_.rank() && std::ranges::count(peers_, message.peer) == 0)
          die("a message went to a rank that was not connected at the start");
      }
    }
    if (++transfers_ > 3 && (is_planted("lost_message") || is_planted("broken_link"))) {
      is_down_ = true;
      defer([] { return false; });
      return;
    }
    const auto requests = std::make_shared<Requests>();
    std::vector<std::pair<at::Tensor, at::Tensor>> outgoing;  // The tensor, and what travels.
    std::vector<std::pair<at::Tensor, at::Tensor>> incoming;
    outgoing.reserve(sends.size());
    for (const Message& message : sends)
      outgoing.emplace_back(queued_host_view(message.tensor), host_view(message.tensor).clone());
    for (size_t i = 0; i < receives.size(); ++i) {
      const at::Tensor tensor = queued_host_view(receives[i].tensor);
      incoming.emplace_back(tensor, ranks_.size() == 1 ? outgoing[i].second : tensor.clone());
      if (ranks_.size() > 1) ranks_.receive(receives[i].peer, memory_of(incoming[i].second), *requests);
    }
    for (size_t i = 0; i < sends.size() && ranks_.size() > 1; ++i)
      ranks_.send(sends[i].peer, memory_of(outgoing[i].second), *requests, /*synchronous=*/true);

    defer([=] {
      if (!requests->done()) return false;
      for (const auto& [tensor, sent] : outgoing) {
        if (std::memcmp(tensor.data_ptr(), sent.data_ptr(), sent.nbytes()) != 0)
          die("a tensor was changed while it was being sent");
      }
      for (const auto& [tensor, arrived] : incoming) tensor.copy_(arrived);
      return true;
    });
  }

  std::string fault() const override {
    return is_down_ && is_planted("broken_link") ? "the cable came out" : "";
  }

 private:
  Communicator ranks_;
  std::vector<int> peers_;
  int transfers_ = 0;
  std::atomic<bool> is_down_ = false;
};

class FakeGpu final : public Accelerator {
 public:
  FakeGpu() { replace_accelerator(*this); }

  VisibleGpus visible_gpus() const override {
    if (is_planted("old_driver")) return {.why_none = "its driver is too old", .is_fault = true};
    return {.gpus = std::stoi(setting("FAKE_GPU_COUNT", "1")), .why_none = "the fake GPU is switched off"};
  }
  std::string software() const override { return "a fake GPU"; }
  std::shared_ptr<const Kernels> kernels(bool) const override { return std::make_shared<FakeGpuKernels>(); }

  GpuInfo open(int index) const override {
    static std::once_flag once;
    std::call_once(once, [] {
      install_memory();
      install_streams();
    });
    const at::Device device(kType, static_cast<c10::DeviceIndex>(index));
    attach_thread(device);
    return {device, "Fake GPU", std::to_string(index), setting("FAKE_GPU_NO_BF16").empty()};
  }

  c10::DataPtr pin(size_t bytes, at::Device) const override { return pinned_allocator().allocate(bytes); }
  std::unique_ptr<Link> link(const Communicator& ranks, const std::vector<int>& peers) const override {
    return std::make_unique<FakeGpuLink>(ranks, peers);
  }
};

const FakeGpu stand_in;  // NOLINT(bugprone-throwing-static-initialization)

}  // namespace
}  // namespace baton::fake_gpu
