#include "engine/transport/transfer_watchdog.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <chrono>

#include "base/error.h"
#include "engine/comm/failure.h"
#include "engine/device/copies.h"

namespace baton {

TransferWatchdog::TransferWatchdog(const Link& link, at::Device device, Activity& activity, FailJob fail)
    : link_(link),
      device_(device),
      activity_(activity),
      fail_(std::move(fail)),
      thread_(&TransferWatchdog::watch, this) {}

TransferWatchdog::~TransferWatchdog() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void TransferWatchdog::track(std::string operation, const std::function<void()>& queue) {
  const auto mark = [stream = c10::impl::VirtualGuardImpl(device_.type()).getStream(device_)] {
    c10::Event event(stream.device_type());
    event.record(stream);
    return event;
  };
  c10::Event begun = mark();
  std::unique_lock lock(mutex_);
  Entry& entry = entries_.emplace_back(std::move(operation), std::move(begun));
  lock.unlock();
  queue();
  c10::Event finished = mark();
  lock.lock();
  entry.finished = std::move(finished);
}

void TransferWatchdog::drain() {
  std::unique_lock lock(mutex_);
  changed_.notify_all();
  changed_.wait(lock, [this] { return entries_.empty(); });
}

void TransferWatchdog::watch() {
  using namespace std::chrono_literals;
  try {
    attach_thread(device_);
    for (std::unique_lock lock(mutex_); !stopping_; changed_.notify_all()) {
      changed_.wait_for(lock, 100ms);
      inspect();
    }
  } catch (...) {
    fail_(explain(std::current_exception()).message);
  }
}

void TransferWatchdog::inspect() {
  while (!entries_.empty() && entries_.front().finished && entries_.front().finished->query()) {
    entries_.pop_front();
    activity_.beat();
  }
  const bool held_up = !entries_.empty() && entries_.front().begun.query();
  if (!held_up) waiting_.reset();
  if (entries_.empty()) return;  // A peer that has finished may well have closed its end.

  Entry& oldest = entries_.front();
  if (const std::string fault = link_.fault(); !fault.empty())
    throw Error("its GPU was {} when {}", oldest.operation, fault);
  if (!held_up) return;
  if (!waiting_) waiting_.emplace(activity_);

  // Naming an operation counts as progress, which would hide a hang if it were repeated. So each transfer is
  // named only once, after the host has stopped making progress.
  const int64_t beats = activity_.status().beats;
  if (beats == std::exchange(beats_, beats) && !std::exchange(oldest.announced, true))
    activity_.begin(oldest.operation);
}

}  // namespace baton
