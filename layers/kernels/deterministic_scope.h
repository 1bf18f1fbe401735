#pragma once

#include <ATen/Context.h>

namespace baton {

// If it is `wanted`, ATen takes its deterministic algorithms for as long as this lives, and throws for an
// operator that has none. The setting holds for the whole process, so it reaches autograd's threads. It would
// normally also fill each new tensor with NaN, which only costs time.
class DeterministicScope {
 public:
  explicit DeterministicScope(bool wanted) {
    if (!wanted) return;
    context_.setDeterministicAlgorithms(true, /*warn_only=*/false);
    context_.setDeterministicFillUninitializedMemory(false);
  }
  DeterministicScope(const DeterministicScope&) = delete;
  DeterministicScope& operator=(const DeterministicScope&) = delete;
  ~DeterministicScope() {
    context_.setDeterministicAlgorithms(was_on_, warned_only_);
    context_.setDeterministicFillUninitializedMemory(filled_);
  }

 private:
  at::Context& context_ = at::globalContext();
  bool was_on_ = context_.deterministicAlgorithms();
  bool warned_only_ = context_.deterministicAlgorithmsWarnOnly();
  bool filled_ = context_.deterministicFillUninitializedMemory();
};

}  // namespace baton
