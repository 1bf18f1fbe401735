#pragma once

// Tuned kernels are not trusted on a machine until they have matched their portable twins there.

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <string>
#include <vector>

namespace baton {

class Kernels;

struct KernelCheck {
  std::string name;  // Such as "norm", which stands for the forward and the backward form.
  // Of the result that came closest to its tolerance, relative to that result's largest element.
  double error = 0;
  double tolerance = 0;
  std::string problem;  // A mismatch, or the first line of an exception.

  bool passed() const { return problem.empty(); }
};

// Runs each kernel on a few small inputs on `device`, and its portable twin on the CPU. The rows are always
// the same and in the same order, so ranks can combine them by position.
std::vector<KernelCheck> check_kernels(const Kernels& kernels, c10::Device device, c10::ScalarType dtype);

// Likewise for attention alone, with heads of this size. A GPU has another fused kernel for each size.
KernelCheck check_attention(const Kernels& kernels, c10::Device device, c10::ScalarType dtype,
                            int64_t head_dim, std::string_view name = "attention");

}  // namespace baton
