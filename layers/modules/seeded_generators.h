#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <utility>
#include <vector>

namespace baton::modules {

// For as long as it lives, LibTorch's generators for the CPU and for `device` start from `seed`. Afterwards
// the program's own draws go on where they were, and so stay the same on all ranks.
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
