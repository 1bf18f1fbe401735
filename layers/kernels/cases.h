#pragma once

// Seeded calls of every kernel, to be run on any set of kernels and compared. The self-check makes a few
// small ones, and the tests make many.

#include <optional>
#include <random>
#include <span>
#include <vector>

#include "layers/kernels/kernels.h"

namespace baton::cases {

enum class Sizes {
  Any,    // At random; but seed 0 takes sizes that are known to be awkward, and seed 1 takes 1.
  Odd,    // Small, so that vectors and tiles have tails.
  Round,  // Small multiples of 16, like a real model's, which take the fastest paths.
  Large,  // Round, and where it matters more than a GPU's warp, block or tile takes at once.
};

// The source of a case's arguments. Their values do not depend on the device.
class Draw {
 public:
  // `poison` replaces the first element of the first tensor that is drawn.
  Draw(int seed, at::ScalarType dtype, std::optional<float> poison = {})
      : seed_(seed), random_(seed), dtype_(dtype), poison_(poison) {}
  // `head_dim` is that of large sizes.
  Draw(int seed, at::ScalarType dtype, Sizes sizes, at::Device device = at::kCPU, int64_t head_dim = 64)
      : seed_(seed), random_(seed), dtype_(dtype), sizes_(sizes), device_(device), head_dim_(head_dim) {}

  int seed() const { return seed_; }
  at::ScalarType dtype() const { return dtype_; }
  at::Device device() const { return device_; }

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  bool coin() { return between(0, 1) == 1; }
  // `least` is added to a size that is not round.
  int64_t size(int64_t odd, int64_t high, int64_t least = 0);
  int64_t large_or(int64_t large, int64_t usual) const { return sizes_ == Sizes::Large ? large : usual; }
  int64_t head_dim() { return large_or(head_dim_, size(23, 90, 1)); }

  // Uniform within +-`range`: in fp32, and in the compute dtype.
  at::Tensor floats(at::IntArrayRef sizes, float range = 1) { return on_host(sizes, range).to(device_); }
  at::Tensor values(at::IntArrayRef sizes, float range = 1) {
    return on_host(sizes, range).to(dtype_).to(device_);
  }
  at::Tensor indices(at::IntArrayRef sizes, int64_t low, int64_t high);

 private:
  at::Tensor on_host(at::IntArrayRef sizes, float range);

  int seed_;
  std::mt19937_64 random_;
  at::ScalarType dtype_;
  std::optional<float> poison_;
  Sizes sizes_ = Sizes::Any;
  at::Device device_ = at::kCPU;
  int64_t head_dim_ = 0;
};

enum class Agreement {
  Exact,
  RoundedOnce,   // As close as each result's own dtype allows.
  RoundedTwice,  // It rounds to the compute dtype on the way, so even its fp32 results are only that close.
};

// The largest difference between two CPU tensors, relative to the largest expected element or to 0.1 if that
// is more; and how large it may be.
double relative_error(const at::Tensor& actual, const at::Tensor& expected);
double tolerance(Agreement agreement, at::ScalarType result, at::ScalarType compute);

struct KernelCase {
  const char* name;
  Agreement agreement;
  int seeds;
  std::vector<at::Tensor> (*run)(const Kernels&, Draw&);  // An absent result is undefined.
};

std::span<const KernelCase> kernel_cases();

}  // namespace baton::cases
