#include "engine/device/copies.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>

#include "engine/comm/polling.h"
#include "engine/device/accelerator.h"

namespace baton {
namespace {

constexpr size_t kLargestRounded = size_t{1} << 20;

const c10::impl::DeviceGuardImplInterface& driver_of(at::Device device) {
  return *c10::impl::getDeviceGuardImpl(device.type());
}

c10::Stream compute_stream(at::Device device) { return driver_of(device).getDefaultStream(device); }

}  // namespace

// This sets the device and never restores it, because going back to GPU 0 would create a context there.
void attach_thread(at::Device device) {
  if (!device.is_cpu() && device.has_index()) driver_of(device).setDevice(device);
}

at::Tensor host_buffer(at::IntArrayRef shape, at::ScalarType dtype, at::Device partner) {
  const size_t bytes = at::detail::computeStorageNbytesContiguous(shape, c10::elementSize(dtype));
  if (partner.is_cpu() || bytes <= kLargestRounded) return staging_buffer(shape, dtype, partner);
  attach_thread(partner);
  c10::Storage pinned(c10::Storage::use_byte_size_t(), bytes, accelerator()->pin(bytes, partner));
  return at::empty({0}, dtype).set_(std::move(pinned), 0, shape);
}

at::Tensor staging_buffer(at::IntArrayRef shape, at::ScalarType dtype, at::Device partner) {
  if (partner.is_cpu()) return at::empty(shape, dtype);
  attach_thread(partner);
  return at::detail::empty_generic(shape, at::globalContext().getPinnedMemoryAllocator(partner.type()),
                                   c10::DispatchKeySet(c10::DispatchKey::CPU), dtype, std::nullopt);
}

// The caching allocator reuses a freed tensor's memory at once for later work on the compute stream, so that
// stream must wait for the copy before the tensors are released. `recordStream` would be safe too, but it
// keeps the memory for as long as the host is ahead of the GPU, which the memory plan could not predict.
void Copy::Pending::precede_compute() {
  if (!finished.was_marked_for_recording()) return;
  attach_thread(finished.device());
  if (tensors.empty()) return;
  finished.block(compute_stream(finished.device()));
  tensors.clear();
}

Copy::Pending::~Pending() {
  try {
    precede_compute();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device's next use reports it.
  }
}

bool Copy::done() {
  if (!pending_) return true;
  attach_thread(pending_->finished.device());
  if (!pending_->finished.query()) return false;
  pending_->tensors.clear();
  pending_.reset();
  return true;
}

// This is not recorded as a wait for other ranks. If the copy is held up by a transfer, the TransferWatchdog
// records that.
void Copy::wait(Activity& activity) {
  if (done()) return;
  poll_until([this] { return done(); });
  activity.beat();
}

void Copy::precede_compute() {
  if (pending_) pending_->precede_compute();
}

CopyStream::CopyStream(at::Device device, bool urgent) {
  attach_thread(device);
  if (!device.is_cpu()) stream_ = driver_of(device).getStreamFromGlobalPool(device, urgent);
}

Copy CopyStream::copy(const at::Tensor& to, const at::Tensor& from) const {
  return copy({std::pair(to, from)});
}

Copy CopyStream::copy(const std::vector<std::pair<at::Tensor, at::Tensor>>& to_and_from) const {
  std::vector<at::Tensor> tensors;
  for (const auto& [to, from] : to_and_from) tensors.insert(tensors.end(), {to, from});
  return start(std::move(tensors), [&] {
    for (const auto& [to, from] : to_and_from) to.copy_(from, /*non_blocking=*/true);
  });
}

Copy CopyStream::start(std::vector<at::Tensor> tensors, const std::function<void()>& queue) const {
  Copy copy;
  if (!stream_ || tensors.empty()) {
    queue();
    return copy;
  }
  attach_thread(stream_->device());
  const c10::StreamGuard guard(*stream_);
  c10::Event computed(stream_->device_type());
  computed.record(compute_stream(stream_->device()));
  computed.block(*stream_);
  queue();
  copy.pending_ = std::make_unique<Copy::Pending>(stream_->device(), std::move(tensors));
  copy.pending_->finished.record(*stream_);
  return copy;
}

void synchronize(at::Device device) {
  if (device.is_cpu()) return;
  attach_thread(device);
  driver_of(device).synchronizeDevice(driver_of(device).getDevice().index());
}

void await_compute(at::Device device) {
  if (device.is_cpu()) return;
  attach_thread(device);
  driver_of(device).synchronizeStream(compute_stream(device));
}

}  // namespace baton
