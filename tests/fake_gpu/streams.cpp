// The fake GPU's streams and events. The compute stream does its work at once, and every other stream at the
// last possible moment. So code that forgets to wait for a copy reads NaNs, and a copy whose source is
// overwritten too soon gets the wrong values.

#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/Backtrace.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <deque>
#include <map>
#include <mutex>

#include "engine/comm/polling.h"
#include "tests/fake_gpu/fake_gpu.h"

namespace baton::fake_gpu {
namespace {

constexpr c10::StreamId kCompute = 0;

// Polling an event this many times, with nothing computed in between, counts as waiting for it.
constexpr int kPollsInAWait = 20;

struct Queue {
  std::deque<std::function<bool()>> work;
  int64_t finished = 0;
};

struct Mark {
  c10::StreamId stream = kCompute;
  int64_t position = 0;    // In its queue.
  int64_t operations = 0;  // Computed before it.
  int64_t last_asked = -1;
  int times_asked = 0;
};

struct State {
  std::recursive_mutex mutex;  // Guards all below.
  std::map<c10::StreamId, Queue> queues;
  c10::StreamId streams = 0;
  int64_t operations = 0;
  int64_t known_done = 0;  // The operations that the main thread has waited for.
  std::map<std::string, int> waits;
};

State& state() {
  static State& shared = *new State;
  return shared;
}

// As in CUDA, each thread starts on GPU 0.
thread_local c10::DeviceIndex gpu_index = 0;
thread_local c10::StreamId stream_id = kCompute;

bool is_main_thread() { return gettid() == getpid(); }

Mark mark_end_of(c10::StreamId stream) {
  const std::scoped_lock lock(state().mutex);
  const Queue& queue = state().queues[stream];
  return {stream, queue.finished + std::ssize(queue.work), state().operations};
}

bool advance_to(const Mark& mark) {
  const std::scoped_lock lock(state().mutex);
  Queue& queue = state().queues[mark.stream];
  for (; queue.finished < mark.position && queue.work.front()(); ++queue.finished) queue.work.pop_front();
  return queue.finished >= mark.position;
}

void count_wait(const Mark& mark, std::string_view reason) {
  const std::scoped_lock lock(state().mutex);
  if (!is_main_thread() || mark.operations <= state().known_done) return;
  state().known_done = mark.operations;
  ++state().waits[std::string(reason)];
  if (!setting("FAKE_GPU_TRACE").empty())
    fmt::print(stderr, "fake_gpu: {}\n{}", reason, c10::get_backtrace());
}

void wait_for(const Mark& mark, std::string_view reason) {
  poll_until([&] { return advance_to(mark); });
  count_wait(mark, reason);
}

struct Driver final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return 16; }

  c10::Device getDevice() const override { return current_gpu(); }
  void setDevice(c10::Device device) const override { gpu_index = device.index(); }
  void uncheckedSetDevice(c10::Device device) const noexcept override { gpu_index = device.index(); }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {kType, std::exchange(gpu_index, device.index())};
  }

  c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::UNSAFE, device, stream_id);
  }
  c10::Stream getDefaultStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::UNSAFE, device, kCompute);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override {
    const std::scoped_lock lock(state().mutex);
    return c10::Stream(c10::Stream::UNSAFE, device, ++state().streams);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return c10::Stream(c10::Stream::UNSAFE, stream.device(), std::exchange(stream_id, stream.id()));
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex, c10::EventFlag) const override {
    delete static_cast<Mark*>(std::exchange(*event, new Mark(mark_end_of(stream.id()))));
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Mark*>(event);
  }

  void block(void* event, const c10::Stream&) const override {
    if (std::uncaught_exceptions() > 0) return;  // A real one would not hold the host up.
    poll_until([&] { return advance_to(*static_cast<Mark*>(event)); });
  }

  bool queryEvent(void* event) const override {
    const std::scoped_lock lock(state().mutex);
    Mark& mark = *static_cast<Mark*>(event);
    const bool is_reached = state().queues[mark.stream].finished >= mark.position;
    if (is_reached && (!is_main_thread() || mark.operations <= state().known_done)) return true;
    if (std::exchange(mark.last_asked, state().operations) != state().operations) mark.times_asked = 0;
    if (++mark.times_asked < kPollsInAWait || !advance_to(mark)) return false;
    count_wait(mark, "an event");
    return true;
  }

  void synchronizeEvent(void* event) const override { wait_for(*static_cast<Mark*>(event), "an event"); }
  void synchronizeStream(const c10::Stream& stream) const override {
    wait_for(mark_end_of(stream.id()), "a stream");
  }
  void synchronizeDevice(c10::DeviceIndex) const override {
    std::unique_lock lock(state().mutex);
    const c10::StreamId last = state().streams;
    lock.unlock();
    for (c10::StreamId stream = kCompute; stream <= last; ++stream)
      wait_for(mark_end_of(stream), "the device");
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator(); }
};

void report_waits() {
  int total = 0;
  for (const auto& [reason, count] : state().waits) total += count;
  fmt::print(stderr, "fake_gpu: the host waited {} times: {}\n", total, state().waits);
}

}  // namespace

void install_streams() {
  c10::register_privateuse1_backend("fake_gpu");
  static const c10::impl::DeviceGuardImplRegistrar driver(kType, new Driver);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  std::atexit(report_waits);
}

at::Device current_gpu() { return {kType, gpu_index}; }

bool on_compute_stream() { return stream_id == kCompute; }

void count_operation() {
  const std::scoped_lock lock(state().mutex);
  ++state().operations;
}

void defer(std::function<bool()> work) {
  const std::scoped_lock lock(state().mutex);
  state().queues[stream_id].work.push_back(std::move(work));
}

void wait_for_stream(std::string_view reason) { wait_for(mark_end_of(stream_id), reason); }

}  // namespace baton::fake_gpu
