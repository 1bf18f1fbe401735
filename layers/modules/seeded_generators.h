#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <utility>
#include <vector>

namespace baton::modules {

// Seeds LibTorch's generators for the CPU and for `device` with `seed`, and restores their states when it is
// destroyed. The program's own random numbers are thus unaffected, and stay the same on all ranks.
class SeededGenerators {
 public:
  SeededGenerators(uint64_t seed, at::Device device);
  ~SeededGenerators();
  SeededGenerators(const SeededGenerators&) = delete;
  SeededGenerators& operator=(const SeededGenerators&) = delete;

 private:
  std::vector<std::pair<at::Generator, at::Tensor>> states_;
};

}  // namespace baton::modules
