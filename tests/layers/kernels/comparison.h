#pragma once

// What the tests of each set of tuned kernels share.

#include <c10/core/CPUAllocator.h>
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "layers/kernels/cases.h"

namespace baton::testing {

inline constexpr at::ScalarType kDtypes[] = {at::kFloat, at::kBFloat16, at::kHalf};

class ReplacedAllocator : public c10::Allocator {
 public:
  ReplacedAllocator() { c10::SetCPUAllocator(this); }
  ~ReplacedAllocator() override { c10::SetCPUAllocator(previous_); }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  c10::Allocator* previous_ = c10::GetCPUAllocator();
};

// While it lives, a new tensor is full of NaN and ends where an unreadable page begins. So its alignment
// varies with its size, a read of unwritten scratch spoils the result, and a step past the end is a crash.
class FencedTensors final : public ReplacedAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const size_t usable = (bytes + page - 1) / page * page;
    void* pages = mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char* fence = static_cast<char*>(pages) + usable;
    TORCH_CHECK(pages != MAP_FAILED && mprotect(fence, page, PROT_NONE) == 0);
    std::memset(pages, 0xFF, usable);
    return c10::InefficientStdFunctionContext::makeDataPtr(
        fence - bytes, [=](void*) { munmap(pages, usable + page); }, at::kCPU);
  }
};

inline void expect_agreement(const std::vector<at::Tensor>& actual, const std::vector<at::Tensor>& expected,
                             cases::Agreement agreement, at::ScalarType compute) {
  for (size_t i = 0; i < expected.size(); ++i) {
    SCOPED_TRACE(fmt::format("result {}", i));
    ASSERT_EQ(actual[i].defined(), expected[i].defined());
    if (!expected[i].defined()) continue;
    ASSERT_EQ(actual[i].sizes(), expected[i].sizes());
    ASSERT_EQ(actual[i].scalar_type(), expected[i].scalar_type());
    EXPECT_LE(cases::relative_error(actual[i].cpu(), expected[i].cpu()),
              cases::tolerance(agreement, expected[i].scalar_type(), compute));
  }
}

}  // namespace baton::testing
