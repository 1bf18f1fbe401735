// A set of kernels in which the portable form, or a spoilt one, stands in for some of the tuned ones.

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <stdexcept>

#include "layers/kernels/cases.h"
#include "layers/kernels/self_check.h"

namespace baton {
namespace {

using at::Tensor;

const char* case_of(Activation activation) {
  switch (activation) {
    case Activation::Gelu:
      return "gelu";
    case Activation::GeluTanh:
      return "gelu_tanh";
    case Activation::Relu:
      return "relu";
    case Activation::Geglu:
      return "geglu";
    case Activation::Swiglu:
      break;
  }
  return "swiglu";
}

class SubstitutedKernels final : public Kernels {
 public:
  SubstitutedKernels(std::shared_ptr<const Kernels> tuned, const std::vector<std::string>& names, bool spoil)
      : tuned_(std::move(tuned)), names_(names.begin(), names.end()), spoil_(spoil) {
    const auto known = cases::kernel_cases() | std::views::transform(&cases::KernelCase::name);
    for (const std::string& kernel : names_) {
      if (std::find(known.begin(), known.end(), kernel) != known.end()) continue;
      throw std::invalid_argument(
          fmt::format("\"{}\" is not a kernel. Use one of {}.", kernel, fmt::join(known, ", ")));
    }
  }

  std::string name() const override {
    return fmt::format("{}, with {} {}", tuned_->name(), spoil_ ? "broken" : "portable",
                       fmt::join(names_, ", "));
  }

  std::vector<std::string> take_slow_paths() const override { return tuned_->take_slow_paths(); }

  Tensor linear(const Tensor& x, const Tensor& w, const Tensor& bias) const override {
    return result("linear", pick("linear").linear(x, w, bias));
  }
  Tensor linear_backward_input(const Tensor& dy, const Tensor& w) const override {
    return pick("linear").linear_backward_input(dy, w);
  }
  void linear_backward_weight(const Tensor& dy, const Tensor& x, const Tensor& dw,
                              const Tensor& dbias) const override {
    pick("linear").linear_backward_weight(dy, x, dw, dbias);
  }
  void embedding_backward(const Tensor& dy, const Tensor& ids, const Tensor& dw) const override {
    pick("embedding").embedding_backward(dy, ids, result("embedding", dw));
  }

  Normalized norm(const Tensor& x, const Tensor& gain, const Tensor& bias, NormKind kind,
                  double eps) const override {
    Normalized normalized = pick("norm").norm(x, gain, bias, kind, eps);
    result("norm", normalized.y);
    return normalized;
  }
  NormGradients norm_backward(const Tensor& dy, const Tensor& x, const Tensor& gain, const Tensor& mean,
                              const Tensor& rstd, const Tensor& residual) const override {
    return pick("norm").norm_backward(dy, x, gain, mean, rstd, residual);
  }

  Tensor activate(const Tensor& x, Activation activation) const override {
    return result(case_of(activation), pick(case_of(activation)).activate(x, activation));
  }
  Tensor activate_backward(const Tensor& dy, const Tensor& x, Activation activation) const override {
    return pick(case_of(activation)).activate_backward(dy, x, activation);
  }
  Tensor add(const Tensor& a, const Tensor& b, const Tensor& c) const override {
    return result("add", pick("add").add(a, b, c));
  }
  Tensor dropout(const Tensor& x, const Dropout& site) const override {
    return result("dropout", pick("dropout").dropout(x, site));
  }
  void rotate(const Tensor& qkv, const HeadLayout& layout, const Tensor& cos, const Tensor& sin,
              bool inverse) const override {
    pick("rotary").rotate(result("rotary", qkv), layout, cos, sin, inverse);
  }

  Attended attend(const Tensor& qkv, const AttentionOptions& options) const override {
    Attended attended = pick("attention").attend(qkv, options);
    result("attention", attended.output);
    return attended;
  }
  Tensor attend_backward(const Tensor& doutput, const Tensor& qkv, const Attended& attended,
                         const AttentionOptions& options) const override {
    return pick("attention").attend_backward(doutput, qkv, attended, options);
  }
  Tensor attend_cached(const Tensor& queries, const Tensor& kv,
                       const AttentionOptions& options) const override {
    return pick("attention").attend_cached(queries, kv, options);
  }

  HeadResult head_loss(const Tensor& x, const Tensor& w, const Tensor& bias, const Tensor& targets,
                       const HeadGradients& gradients) const override {
    HeadResult head = pick("head_loss").head_loss(x, w, bias, targets, gradients);
    result("head_loss", head.loss);
    return head;
  }

  int64_t rowwise_scratch(int64_t elements, at::ScalarType dtype) const override {
    return std::max(tuned_->rowwise_scratch(elements, dtype), portable_.rowwise_scratch(elements, dtype));
  }
  int64_t linear_scratch(int64_t rows, int64_t in, int64_t out, at::ScalarType dtype) const override {
    return pick("linear").linear_scratch(rows, in, out, dtype);
  }
  int64_t attention_scratch(int64_t batch, int64_t length, const AttentionOptions& options,
                            at::ScalarType dtype) const override {
    return pick("attention").attention_scratch(batch, length, options, dtype);
  }
  int64_t head_scratch(int64_t rows, int64_t hidden, int64_t vocabulary,
                       at::ScalarType dtype) const override {
    return pick("head_loss").head_scratch(rows, hidden, vocabulary, dtype);
  }

  Tensor block_sums_of_squares(const Tensor& x, int64_t block) const override {
    return result("sums_of_squares", pick("sums_of_squares").block_sums_of_squares(x, block));
  }
  void adam(const AdamStep& step, const Tensor& w, const Tensor& gradient, const Tensor& m, const Tensor& v,
            const Tensor& rounded) const override {
    pick("adam").adam(step, result("adam", w), gradient, m, v, rounded);
  }

 private:
  const Kernels& pick(std::string_view kernel) const { return names_.contains(kernel) ? portable_ : *tuned_; }

  Tensor result(std::string_view kernel, Tensor t) const {
    if (spoil_ && names_.contains(kernel)) t.mul_(1.25);
    return t;
  }

  std::shared_ptr<const Kernels> tuned_;
  Kernels portable_;
  std::set<std::string, std::less<>> names_;
  bool spoil_;
};

}  // namespace

std::shared_ptr<const Kernels> with_portable_twins(std::shared_ptr<const Kernels> tuned,
                                                   const std::vector<std::string>& names) {
  if (names.empty()) return tuned;
  return std::make_shared<const SubstitutedKernels>(std::move(tuned), names, /*spoil=*/false);
}

std::shared_ptr<const Kernels> with_broken_kernel(std::shared_ptr<const Kernels> tuned,
                                                  const std::string& name) {
  return std::make_shared<const SubstitutedKernels>(std::move(tuned), std::vector{name}, /*spoil=*/true);
}

}  // namespace baton
