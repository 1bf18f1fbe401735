#pragma once

#include <baton/layer.h>

#include <functional>
#include <type_traits>
#include <utility>

namespace baton {

// What a pipeline minimises. Its function gets the last layer's output and the targets of one micro-batch,
// as two tensors or as two Payloads, and returns a scalar. Outputs in bf16 or fp16 arrive in fp32.
struct Loss {
  using Function = std::function<at::Tensor(const Payload& output, const Payload& targets)>;

  // Counts the items that the loss averages over in some rows of the batch, such as the tokens that are not
  // padding.
  using Count = std::function<int64_t(const Payload& targets)>;

  // For a function that averages over its rows, or over the items that `count` counts. Each micro-batch is
  // weighted by its count, so the result is the mean over the whole batch, however the batch is split.
  template <typename F>
  static Loss mean(F function, Count count = {}) {
    return {on_payloads(std::move(function)), std::move(count), true};
  }

  // For a function that adds up over its rows. The result is the sum over the whole batch.
  template <typename F>
  static Loss sum(F function) {
    return {on_payloads(std::move(function)), {}, false};
  }

  // The last layer gives the sum of its own loss, as a GPT's head does. The result is the mean over the
  // targets that are not negative, or over what `count` counts.
  static Loss of_last_layer(Count count = {});

  Function function;
  Count count;  // If it is empty, the rows are counted.
  bool averages = true;

 private:
  template <typename F>
  static Function on_payloads(F function) {
    if constexpr (std::is_invocable_v<F&, const Payload&, const Payload&>) {
      return function;
    } else {
      return [function](const Payload& output, const Payload& targets) mutable {
        return function(only_tensor(output, "output"), only_tensor(targets, "targets"));
      };
    }
  }
  static const at::Tensor& only_tensor(const Payload& payload, const char* what);
};

}  // namespace baton
