#pragma once

// Asynchronous copies between the host and a GPU, which overlap with computation. On the CPU they are plain
// copies. Every thread computes on the device's default stream, which is called the compute stream here.

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "engine/comm/activity.h"

namespace baton {

// Makes `device` the calling thread's current device. A new thread starts on GPU 0, and any call there would
// create a context that takes memory on that GPU. Everything below calls this itself.
void attach_thread(at::Device device);

// Host memory that `partner` can copy to and from asynchronously, which for a GPU means pinned memory. A
// large buffer is slow to allocate and to free, so reuse it.
at::Tensor host_buffer(at::IntArrayRef shape, at::ScalarType dtype, at::Device partner);

// The same kind of memory from LibTorch's cache, for use in one copy. The cache rounds sizes up to a power of
// two.
at::Tensor staging_buffer(at::IntArrayRef shape, at::ScalarType dtype, at::Device partner);

// A copy in flight. It keeps its tensors alive until it is done, or until the compute stream has been made to
// wait for it; the destructor does the latter. The host must not touch their contents until the copy is done.
class Copy {
 public:
  Copy() = default;  // Done.

  bool done();

  // Blocks the host until the copy is done, without keeping a core busy.
  void wait(Activity& activity);

  // Makes what is queued on the compute stream from now on wait for the copy. The host goes on.
  void precede_compute();

 private:
  friend class CopyStream;
  struct Pending {
    Pending(at::Device device, std::vector<at::Tensor> used)
        : finished(device.type()), tensors(std::move(used)) {}
    ~Pending();
    void precede_compute();

    c10::Event finished;
    std::vector<at::Tensor> tensors;
  };

  std::unique_ptr<Pending> pending_;
};

// A side stream for copies. They run in order, and each waits for the work that was on the compute stream
// when it was started. Thread-safe.
class CopyStream {
 public:
  // An `urgent` stream has high priority, so its kernels are scheduled ahead of the compute stream's.
  explicit CopyStream(at::Device device, bool urgent = false);

  Copy copy(const at::Tensor& to, const at::Tensor& from) const;
  Copy copy(const std::vector<std::pair<at::Tensor, at::Tensor>>& to_and_from) const;

  // Treats the work that `queue` puts on the current stream as a copy. That work may touch only `tensors`. If
  // there are none, `queue` is simply called, and the result is already done.
  Copy start(std::vector<at::Tensor> tensors, const std::function<void()>& queue) const;

 private:
  std::optional<c10::Stream> stream_;  // None on the CPU.
};

// Blocks until the device has done all that is queued on any of its streams.
void synchronize(at::Device device);

// Blocks until the compute stream is empty. It does not wait for a transfer that was started early on another
// stream.
void await_compute(at::Device device);

}  // namespace baton
