#include "layers/kernels/tensor_pool.h"

#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <map>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace baton::tensor_pool {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kLargestRequest = size_t{1} << 60;
constexpr size_t kSlack = size_t{32} << 20;

struct Bin;

// The header of an allocation. It lies just before the tensor's bytes.
struct alignas(kAlignment) Block {
  Bin* bin;
  size_t requested = 0;
  Block* next_cached = nullptr;
};

// The free list for one capacity. The block that was freed last comes first, since it is the most likely to
// be in the CPU's cache.
struct Bin {
  size_t capacity = 0;
  Block* cached = nullptr;
  uint64_t last_use = 0;
};

// Rounds a size up to one of sixteen capacities for each power of two, so that a size that grows slowly can
// usually reuse a block.
size_t capacity_for(size_t bytes) {
  const size_t step = std::max(kAlignment, std::bit_floor(bytes) / 16);
  return (bytes + step - 1) / step * step;
}

// Tells AddressSanitizer that only the first `usable` bytes after the header belong to a tensor.
void mark_usable([[maybe_unused]] Block* block, [[maybe_unused]] size_t usable) {
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(block + 1, block->bin->capacity);
  ASAN_UNPOISON_MEMORY_REGION(block + 1, usable);
#endif
}

void* take_from_system(size_t capacity) {
  const size_t bytes = sizeof(Block) + capacity;
  if (capacity < kHugePage) return std::aligned_alloc(kAlignment, bytes);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, bytes, MADV_HUGEPAGE);  // Only advice: a kernel may refuse it.
  return memory;
}

void return_to_system(void* memory, size_t capacity) {
  if (capacity < kHugePage) {
    std::free(memory);
  } else {
    munmap(memory, sizeof(Block) + capacity);
  }
}

class Pool final : public c10::Allocator {
 public:
  // Never destroyed, since other static objects release their tensors as the process exits.
  static Pool& instance() {
    static Pool& pool = *new Pool;
    return pool;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = bytes == 0 ? nullptr : acquire(bytes) + 1;
    return {data, data, raw_deleter(), c10::Device(c10::kCPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return [](void* data) {
      if (data != nullptr) instance().release(static_cast<Block*>(data) - 1);
    };
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  int64_t live_bytes() const {
    const std::scoped_lock lock(mutex_);
    return live_;
  }

  int64_t peak_bytes() const {
    const std::scoped_lock lock(mutex_);
    return peak_;
  }

  void reset_peak() {
    const std::scoped_lock lock(mutex_);
    peak_ = live_;
  }

  void trim() {
    const std::scoped_lock lock(mutex_);
    shrink_to(0);
    most_needed_ = live_;
  }

 private:
  Block* acquire(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (bytes > kLargestRequest) throw_out_of_memory(bytes);
    const size_t capacity = capacity_for(bytes);
    Bin& bin = bins_.try_emplace(capacity, Bin{capacity}).first->second;
    bin.last_use = ++clock_;

    Block* block =
        bin.cached != nullptr ? std::exchange(bin.cached, bin.cached->next_cached) : grow(bin, bytes);
    block->requested = bytes;
    mark_usable(block, bytes);
    live_ += bytes;
    peak_ = std::max(peak_, live_);
    most_needed_ = std::max(most_needed_, live_);
    return block;
  }

  void release(Block* block) {
    const std::scoped_lock lock(mutex_);
    live_ -= block->requested;
    mark_usable(block, 0);
    block->next_cached = std::exchange(block->bin->cached, block);
  }

  // Takes a new block from the system. The blocks of different sizes are not all in use at once, so the pool
  // may hold 1.5 times the most that was ever live. If it needs more, the sizes are changing and not
  // recurring, so cached blocks are freed first.
  Block* grow(Bin& bin, size_t bytes) {
    const size_t needed = std::max(most_needed_, live_ + bytes);
    shrink_to(needed + needed / 2 + kSlack - bin.capacity);
    void* memory = take_from_system(bin.capacity);
    if (memory == nullptr) {
      shrink_to(0);
      memory = take_from_system(bin.capacity);
    }
    if (memory == nullptr) throw_out_of_memory(bytes);
    reserved_ += bin.capacity;
    return new (memory) Block{&bin};
  }

  // Frees cached blocks, starting with the size that has gone longest without a request.
  void shrink_to(size_t limit) {
    while (reserved_ > limit) {
      Bin* stalest = nullptr;
      for (auto& [capacity, bin] : bins_) {
        if (bin.cached != nullptr && (stalest == nullptr || bin.last_use < stalest->last_use)) stalest = &bin;
      }
      if (stalest == nullptr) return;
      mark_usable(stalest->cached, stalest->capacity);
      return_to_system(std::exchange(stalest->cached, stalest->cached->next_cached), stalest->capacity);
      reserved_ -= stalest->capacity;
    }
  }

  [[noreturn]] void throw_out_of_memory(size_t bytes) const {
    throw Error(
        "out of memory: no room for a tensor of {} beside the {} in use. Use a smaller micro-batch, "
        "activation checkpointing or more stages; `baton plan` shows what a layout needs.",
        format_bytes(std::min<size_t>(bytes, std::numeric_limits<int64_t>::max())), format_bytes(live_));
  }

  mutable std::mutex mutex_;
  std::map<size_t, Bin> bins_;
  uint64_t clock_ = 0;
  size_t live_ = 0;
  size_t peak_ = 0;
  size_t most_needed_ = 0;  // The peak since the last trim.
  size_t reserved_ = 0;     // The capacity of all live and cached blocks.
};

}  // namespace

void install() { c10::SetCPUAllocator(&Pool::instance(), /*priority=*/1); }
int64_t live_bytes() { return Pool::instance().live_bytes(); }
int64_t peak_bytes() { return Pool::instance().peak_bytes(); }
void reset_peak() { Pool::instance().reset_peak(); }
void trim() { Pool::instance().trim(); }

}  // namespace baton::tensor_pool
