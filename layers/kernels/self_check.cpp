#include "layers/kernels/self_check.h"

#include <fmt/format.h>

#include <algorithm>

#include "layers/kernels/cases.h"

namespace baton {
namespace {

struct Trial {
  int seed;
  cases::Sizes sizes;
  int64_t head_dim = 64;
};

// A seed's low bits pick a case's options: for attention, no mask, documents, and every mask with dropout.
constexpr Trial kTrials[] = {
    {0, cases::Sizes::Large}, {1, cases::Sizes::Large}, {2, cases::Sizes::Odd}, {7, cases::Sizes::Odd}};

void compare_results(const at::Tensor& actual, const at::Tensor& expected, cases::Agreement agreement,
                     at::ScalarType dtype, KernelCheck& check) {
  if (!actual.defined() && !expected.defined()) return;
  if (actual.defined() != expected.defined() || actual.sizes() != expected.sizes() ||
      actual.scalar_type() != expected.scalar_type()) {
    check.problem = "a result has the wrong shape or dtype";
    return;
  }
  const double error = cases::relative_error(actual.cpu(), expected);
  const double tolerance = cases::tolerance(agreement, expected.scalar_type(), dtype);
  const bool agrees = error <= tolerance;  // False for NaN.
  if (!agrees || check.error == 0 || error * check.tolerance > check.error * tolerance) {
    check.error = error;
    check.tolerance = tolerance;
  }
  if (!agrees) {
    check.problem =
        fmt::format("differs from its portable twin by {:.2g}, where {:.2g} is allowed", error, tolerance);
  }
}

KernelCheck check_kernel(const cases::KernelCase& c, const Kernels& kernels, at::Device device,
                         at::ScalarType dtype, std::span<const Trial> trials) {
  KernelCheck check{.name = c.name};
  try {
    for (const auto [seed, sizes, head_dim] : trials) {
      cases::Draw on_device(seed, dtype, sizes, device, head_dim);
      cases::Draw on_host(seed, dtype, sizes, at::kCPU, head_dim);
      const auto actual = c.run(kernels, on_device), expected = c.run(Kernels(), on_host);
      for (size_t i = 0; i < expected.size(); ++i) {
        compare_results(actual[i], expected[i], c.agreement, dtype, check);
        if (!check.passed()) return check;
      }
    }
  } catch (const std::exception& error) {
    const std::string_view message = error.what();
    check.problem = fmt::format("failed: {}", message.substr(0, message.find('\n')));
  }
  return check;
}

}  // namespace

std::vector<KernelCheck> check_kernels(const Kernels& kernels, c10::Device device, c10::ScalarType dtype) {
  std::vector<KernelCheck> checks;
  for (const cases::KernelCase& c : cases::kernel_cases())
    checks.push_back(check_kernel(c, kernels, device, dtype, kTrials));
  return checks;
}

KernelCheck check_attention(const Kernels& kernels, c10::Device device, c10::ScalarType dtype,
                            int64_t head_dim, std::string_view name) {
  // Whole rows and packed documents, each with a key head for every query head and with shared ones.
  std::vector<Trial> trials;
  for (const int seed : {0, 16, 1, 33}) trials.push_back({seed, cases::Sizes::Large, head_dim});
  const auto attention = std::ranges::find(cases::kernel_cases(), name, &cases::KernelCase::name);
  return check_kernel(*attention, kernels, device, dtype, trials);
}

}  // namespace baton
