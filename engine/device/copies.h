#pragma once

// Copies between the host and a device, beside the device's computing. On the CPU they are plain copies.
// Every thread computes on the device's default stream, which is called the compute stream here.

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

// A new thread's device is the first, where touching it costs a context. All below call this themselves.
void attach_thread(at::Device device);

// Host memory that `partner` can copy to and from while it computes: pinned, for an accelerator. A large one
// is slow to make and to release, so keep it.
at::Tensor host_buffer(at::IntArrayRef shape, at::ScalarType dtype, at::Device partner);

// The same from a cache, for one copy. Its size is rounded up to a power of two.
at::Tensor staging_buffer(at::IntArrayRef shape, at::ScalarType dtype, at::Device partner);

// A copy under way. It holds its tensors until it is known to be done or to precede all further computing,
// which destroying it brings about. The host must leave their contents alone until it is done.
class Copy {
 public:
  Copy() = default;  // Done.

  bool done();

  // Blocks the host, and sets no core spinning.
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

// A stream beside the compute stream. Its copies run in order, each after all that the compute stream held
// when it was started. Thread-safe.
class CopyStream {
 public:
  // The kernels of an `urgent` one go ahead of those that compute.
  explicit CopyStream(at::Device device, bool urgent = false);

  Copy copy(const at::Tensor& to, const at::Tensor& from) const;
  Copy copy(const std::vector<std::pair<at::Tensor, at::Tensor>>& to_and_from) const;

  // Likewise for whatever `queue` puts on the current stream, which may touch only `tensors`. Without any
  // it is done at once, and waits for nothing.
  Copy start(std::vector<at::Tensor> tensors, const std::function<void()>& queue) const;

 private:
  std::optional<c10::Stream> stream_;  // None on the CPU.
};

// Blocks until the device has done all that is queued on any of its streams.
void synchronize(at::Device device);

// Likewise for the compute stream alone, so a transfer that was started early does not hold it up.
void await_compute(at::Device device);

}  // namespace baton
