#include "engine/device/memory.h"

#include <c10/core/CachingDeviceAllocator.h>

#include "layers/kernels/tensor_pool.h"

namespace baton {

int64_t peak_tensor_bytes(at::Device device) {
  if (device.is_cpu()) return tensor_pool::peak_bytes();
  constexpr auto kAllPools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  const auto stats = c10::getDeviceAllocator(device.type())->getDeviceStats(device.index());
  // The cudaMallocAsync back end counts allocated bytes, but not requested bytes.
  const int64_t requested = stats.requested_bytes[kAllPools].peak;
  return requested > 0 ? requested : stats.allocated_bytes[kAllPools].peak;
}

void reset_peak_tensor_bytes(at::Device device) {
  tensor_pool::reset_peak();
  if (!device.is_cpu()) c10::getDeviceAllocator(device.type())->resetPeakStats(device.index());
}

void release_kept_memory(at::Device device) {
  tensor_pool::trim();
  if (!device.is_cpu()) c10::getDeviceAllocator(device.type())->emptyCache();
}

int64_t free_gpu_bytes(at::Device device) {
  return static_cast<int64_t>(c10::getDeviceAllocator(device.type())->getMemoryInfo(device.index()).first);
}

}  // namespace baton
