#include <ATen/ops/from_blob.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <execinfo.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <mutex>

#include "base/units.h"
#include "tests/fake_gpu/fake_gpu.h"

namespace baton::fake_gpu {
namespace {

// The GPU's addresses come from a range that is mapped with no access, so a read by the host faults. No
// address is used twice.
constexpr size_t kRange = size_t{1} << 42;
char* forbidden = nullptr;

size_t rounded(size_t bytes) { return (bytes / 512 + 1) * 512; }

// All ones are NaN in every floating type.
void* poisoned(size_t bytes) { return std::memset(std::aligned_alloc(512, rounded(bytes)), 0xFF, bytes); }

struct Block {
  std::shared_ptr<void> memory;
  std::shared_ptr<int> queued_uses = std::make_shared<int>();
  int64_t bytes = 0;
};

class GpuAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    const auto bytes = static_cast<int64_t>(size);
    const std::scoped_lock lock(mutex_);
    TORCH_CHECK_WITH(OutOfMemoryError, live_ + bytes <= capacity_, "CUDA out of memory. Tried to allocate ",
                     format_bytes(bytes), ". GPU 0 has a total capacity of ", format_bytes(capacity_),
                     " of which ", format_bytes(capacity_ - live_), " is free. See the documentation.");
    live_ += bytes;
    peak_ = std::max(peak_, live_);
    char* address = forbidden + std::exchange(next_, next_ + rounded(size));
    return {address, new Block{.memory = {poisoned(size), std::free}, .bytes = bytes}, release,
            current_gpu()};
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) override {
    const std::scoped_lock lock(mutex_);
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.requested_bytes[0].peak = peak_;
    return stats;
  }

  void resetPeakStats(c10::DeviceIndex) override {
    const std::scoped_lock lock(mutex_);
    peak_ = live_;
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex) override {
    const std::scoped_lock lock(mutex_);
    return {capacity_ - live_, capacity_};
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void resetAccumulatedStats(c10::DeviceIndex) override {}
  void recordStream(const c10::DataPtr&, c10::Stream) override { die("recordStream defeats the plan"); }
  void copy_data(void*, const void*, size_t) const override { die("copy_data is not modelled"); }

 private:
  static void release(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    if (block->queued_uses.use_count() > 1 && std::uncaught_exceptions() == 0)
      die("a tensor was released while another stream still needed it");
    auto& self = static_cast<GpuAllocator&>(gpu_allocator());
    const std::scoped_lock lock(self.mutex_);
    self.live_ -= block->bytes;
  }

  std::mutex mutex_;
  int64_t capacity_ = parse_bytes(setting("FAKE_GPU_BYTES", "8GiB"), "FAKE_GPU_BYTES");
  int64_t live_ = 0;
  int64_t peak_ = 0;
  size_t next_ = 0;
};

void release_pinned(void* memory) { std::free(memory); }

struct PinnedAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* memory = poisoned(bytes);
    return {memory, memory, release_pinned, at::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

void on_bad_address(int signal, siginfo_t* fault, void*) {
  const auto* address = static_cast<const char*>(fault->si_addr);
  if (address < forbidden || address >= forbidden + kRange) {
    std::signal(signal, SIG_DFL);
    return;
  }
  die("host code touched the GPU's memory");
}

at::Tensor expose(const at::Tensor& tensor, bool is_queued) {
  if (tensor.is_cpu()) return tensor;
  const Block& block = *static_cast<Block*>(tensor.storage().data_ptr().get_context());
  char* first = static_cast<char*>(block.memory.get()) + tensor.storage_offset() * tensor.element_size();
  return at::from_blob(
      first, tensor.sizes(), tensor.strides(),
      [memory = block.memory, use = is_queued ? block.queued_uses : nullptr](void*) {},
      at::TensorOptions(tensor.scalar_type()));
}

}  // namespace

std::string setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : value;
}

void die(std::string_view message) {
  fmt::print(stderr, "fake_gpu: {}\n", message);
  std::array<void*, 24> frames{};
  backtrace_symbols_fd(frames.data(), backtrace(frames.data(), frames.size()), STDERR_FILENO);
  _exit(1);
}

c10::Allocator& gpu_allocator() {
  static GpuAllocator& allocator = *new GpuAllocator;
  return allocator;
}

c10::Allocator& pinned_allocator() {
  static PinnedAllocator& allocator = *new PinnedAllocator;
  return allocator;
}

void install_memory() {
  forbidden = static_cast<char*>(
      mmap(nullptr, kRange, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (forbidden == MAP_FAILED) die("no room for a GPU's addresses");
  struct sigaction action{};
  action.sa_sigaction = on_bad_address;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, nullptr);
  c10::SetAllocator(kType, &gpu_allocator());
}

bool is_pinned(const at::Tensor& tensor) {
  return tensor.storage().data_ptr().get_deleter() == release_pinned;
}

at::Tensor host_view(const at::Tensor& tensor) { return expose(tensor, /*is_queued=*/false); }
at::Tensor queued_host_view(const at::Tensor& tensor) { return expose(tensor, /*is_queued=*/true); }

}  // namespace baton::fake_gpu
