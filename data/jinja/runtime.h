#pragma once

// The memory and the limits of one rendering. All values live in an arena that is freed at once, so a value
// is trivial to copy, and no cycle or depth of nesting can harm its destruction.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <memory_resource>
#include <span>

#include "base/error.h"
#include "data/jinja/limits.h"

namespace baton::jinja {

class Runtime {
 public:
  explicit Runtime(std::chrono::sys_seconds time = {}, const Limits& limits = {})
      : now(time), limits_(limits) {}

  template <typename T>
  T* allocate(size_t count) {
    if (count > (limits_.memory - allocated_) / sizeof(T)) out_of_memory();
    allocated_ += count * sizeof(T);
    return static_cast<T*>(arena_.allocate(count * sizeof(T), alignof(T)));
  }
  template <typename T>
  T* make(const T& value) {
    return std::construct_at(allocate<T>(1), value);
  }

  void step(size_t count = 1) {
    steps_ += static_cast<int64_t>(count);
    if (steps_ > limits_.steps) out_of_steps();
  }
  void read(size_t bytes) { step(bytes / 8); }
  void check_string_size(size_t bytes) const {
    if (bytes > limits_.string_size) string_too_long();
  }

  // Takes a step, and holds one level of recursion while it lives.
  class Level {
   public:
    explicit Level(Runtime& runtime) : runtime_(runtime) {
      runtime.step();
      if (++runtime.depth_ > kMaxDepth) too_deep();
    }
    Level(const Level&) = delete;
    ~Level() { --runtime_.depth_; }

   private:
    Runtime& runtime_;
  };

  const std::chrono::sys_seconds now;  // What strftime_now formats.
  int32_t iteration = 0;               // The Provenance::iteration of what is written at this moment.

 private:
  [[noreturn]] void out_of_memory() const;
  [[noreturn]] void out_of_steps() const;
  [[noreturn]] void string_too_long() const;
  [[noreturn]] static void too_deep();

  Limits limits_;
  std::pmr::monotonic_buffer_resource arena_{size_t{32} << 10};
  size_t allocated_ = 0;
  int64_t steps_ = 0;
  int depth_ = 0;
};

// A vector in the arena. When it grows, pointers to its old items stay valid.
template <typename T>
struct Array {
  T* data = nullptr;
  uint32_t size = 0;
  uint32_t capacity = 0;

  void reserve(Runtime& runtime, size_t count) {
    if (count <= capacity) return;
    count = std::max<size_t>({count, size_t{2} * capacity, 64 / sizeof(T)});
    T* moved = runtime.allocate<T>(count);
    std::uninitialized_copy_n(data, size, moved);
    data = moved;
    capacity = static_cast<uint32_t>(count);
  }
  void push(Runtime& runtime, const T& item) {
    reserve(runtime, size_t{size} + 1);
    std::construct_at(data + size++, item);
  }
  void append(Runtime& runtime, std::span<const T> items) {
    reserve(runtime, size + items.size());
    std::uninitialized_copy(items.begin(), items.end(), data + size);
    size += static_cast<uint32_t>(items.size());
  }

  T* begin() const { return data; }
  T* end() const { return data + size; }
};

}  // namespace baton::jinja
