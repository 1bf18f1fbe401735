#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "layers/kernels/cuda/gpu.h"

namespace baton::gpu {

// Products by cuBLASLt. The algorithm follows from the shape and the kind of GPU, never from a timing or an
// address, so every rank and every run takes the same one. Thread-safe.
class Cublas {
 public:
  Cublas();
  ~Cublas();

  // `device` must be current. False if there is no algorithm for the shape.
  bool multiply(const Gemm& gemm, at::Device device);

 private:
  class Plan;

  std::mutex mutex_;
  std::map<std::pair<at::DeviceIndex, Gemm::Shape>, std::unique_ptr<Plan>> plans_;
};

}  // namespace baton::gpu
