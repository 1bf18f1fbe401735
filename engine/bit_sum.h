#pragma once

// A checksum that a device can find by itself: the sum of a tensor's bits, read as integers that wrap around.
// Any one flipped bit changes it. Integer addition is associative, so the sums of a tensor's shards add up to
// that of the whole, however it was cut.

#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include <cmath>
#include <cstdint>

namespace baton {

// A tensor's bits as a vector of integers, each as wide as an element or 32 bits.
inline at::Tensor as_integers(const at::Tensor& tensor) {
  const int64_t bytes = tensor.element_size();
  return tensor.detach().contiguous().view({-1}).view(bytes >= 4   ? at::kInt
                                                      : bytes == 2 ? at::kShort
                                                                   : at::kChar);
}

// An fp64 scalar on the tensor's device, for `Readback`. It is a whole number below 2^31 in magnitude, so
// millions of them add up exactly.
inline at::Tensor bit_sum(const at::Tensor& tensor) {
  const at::Tensor integers = as_integers(tensor);
  return integers.sum(integers.scalar_type()).to(at::kDouble);
}

// A stronger checksum, for tensors that are compared whole. A plain sum misses two flipped signs, and any
// reordering. So the integers are laid out in a square, and the sums of its rows, the sums of its columns and
// the few that are left over are each weighted by their position. The result is those three sums, in fp64.
inline at::Tensor positional_bit_sums(const at::Tensor& tensor) {
  const at::Tensor integers = as_integers(tensor);
  const auto side = static_cast<int64_t>(std::sqrt(static_cast<double>(integers.numel())));
  const at::Tensor square = integers.slice(0, 0, side * side).view({side, side});
  const auto weighted = [](const at::Tensor& sums) {
    return at::arange(1, sums.numel() + 1, sums.options().dtype(at::kLong)).mul_(sums).sum();
  };
  constexpr int64_t kExactInFp64 = (int64_t{1} << 52) - 1;
  const at::ScalarType type = integers.scalar_type();
  return at::stack({weighted(square.sum(0, false, type)), weighted(square.sum(1, false, type)),
                    weighted(integers.slice(0, side * side))})
      .bitwise_and_(kExactInFp64)
      .to(at::kDouble);
}

// Wraps a sum of the results of `bit_sum` for fp32 tensors around, as one call on all of them would have.
inline uint32_t wrap_bit_sum(double sum) { return static_cast<uint32_t>(static_cast<int64_t>(sum)); }

}  // namespace baton
