#pragma once

// Makes layers of plain torch::nn modules and of functions; autograd gives their backward passes.
//
// A `forward`, or a function, takes tensors as separate arguments, or `Tensors`, or a `Payload`. It returns a
// tensor, a tuple of them, `Tensors` or a `Payload`. Metadata passes through unless it returns a `Payload`.

#include <baton/lazy_layer.h>

#include <stdexcept>
#include <tuple>
#include <type_traits>

namespace baton {
namespace modules {

// A type-erased module.
struct Module {
  std::function<Payload(const Payload&)> forward;
  std::function<void(bool)> set_training;
  std::vector<std::pair<std::string, at::Tensor>> parameters;
  std::vector<std::pair<std::string, at::Tensor>> buffers;
};

LazyLayer adapt(std::string name, std::function<Module()> make);

inline void flatten(const at::Tensor& tensor, Payload& into) { into.tensors.push_back(tensor); }
inline void flatten(const Tensors& tensors, Payload& into) {
  into.tensors.insert(into.tensors.end(), tensors.begin(), tensors.end());
}
inline void flatten(const Payload& payload, Payload& into) { into = payload; }
template <typename... Parts>
void flatten(const std::tuple<Parts...>& tuple, Payload& into) {
  std::apply([&](const Parts&... parts) { (flatten(parts, into), ...); }, tuple);
}

inline constexpr size_t kMostArguments = 8;

// Calls `forward` with as many arguments as there are tensors.
template <typename Forward, typename... Taken>
void spread(Forward& forward, Tensors& tensors, Payload& output, Taken&... taken) {
  if constexpr (sizeof...(Taken) > 0 && std::is_invocable_v<Forward&, Taken&...>) {
    if (tensors.size() == sizeof...(Taken)) return flatten(forward(taken...), output);
  }
  if constexpr (sizeof...(Taken) < kMostArguments) {
    if (tensors.size() > sizeof...(Taken))
      return spread(forward, tensors, output, taken..., tensors[sizeof...(Taken)]);
  }
  throw std::invalid_argument("it cannot take its input, of " + std::to_string(tensors.size()) +
                              " tensor(s), as its arguments");
}

template <typename Forward>
// NOLINTNEXTLINE(performance-unnecessary-value-param): a forward may change its input.
Payload call(Forward& forward, Payload input) {
  // Sequential's forward is a template that seems to take anything.
  struct Anything {};
  constexpr bool kIsTyped = !std::is_invocable_v<Forward&, Anything&>;
  Payload output(Tensors{}, input.metadata);
  if constexpr (kIsTyped && std::is_invocable_v<Forward&, Payload&>) {
    flatten(forward(input), output);
  } else if constexpr (kIsTyped && std::is_invocable_v<Forward&, Tensors&>) {
    flatten(forward(input.tensors), output);
  } else {
    spread(forward, input.tensors, output);
  }
  return output;
}

template <typename M>
struct ForwardOf {
  std::shared_ptr<M> pointer;

  template <typename... Arguments>
  auto operator()(Arguments&... arguments) const -> decltype(std::declval<M&>().forward(arguments...)) {
    return pointer->forward(arguments...);
  }
};

template <typename M>
Module erase_type(std::shared_ptr<M> module) {
  if (module == nullptr) throw std::invalid_argument("its factory returned no module");
  Module erased{.forward = {},
                .set_training = {},
                .parameters = module->named_parameters().pairs(),
                .buffers = module->named_buffers().pairs()};
  erased.set_training = [module](bool on) { module->train(on); };
  erased.forward = [forward = ForwardOf<M>{std::move(module)}](const Payload& input) {
    return call(forward, input);
  };
  return erased;
}

template <typename M>
std::shared_ptr<M> pointer_of(std::shared_ptr<M> module) {
  return module;
}
template <typename Holder>
std::shared_ptr<typename Holder::ContainedType> pointer_of(const Holder& holder) {
  return holder.ptr();
}

}  // namespace modules

// The module that `factory` returns, as a holder such as torch::nn::Linear or as a shared_ptr. Every rank
// calls it once to learn the shapes, and drops the result; only the ranks that run the layer keep one.
// LibTorch's generator is seeded from the config's seed and `name` around each call.
template <typename Factory>
LazyLayer module_layer(std::string name, Factory factory) {
  return modules::adapt(std::move(name), [factory = std::move(factory)]() mutable {
    return modules::erase_type(modules::pointer_of(factory()));
  });
}

// Likewise for `M(arguments...)`: `module_layer<torch::nn::Linear>("input", 16, 64)`.
template <typename M, typename... Arguments>
  requires requires { typename M::ContainedType; } || requires(M module) { module.named_parameters(); }
LazyLayer module_layer(std::string name, Arguments... arguments) {
  return module_layer(std::move(name), [... arguments = std::move(arguments)] {
    if constexpr (requires { typename M::ContainedType; }) {
      return std::make_shared<typename M::ContainedType>(arguments...);
    } else {
      return std::make_shared<M>(arguments...);
    }
  });
}

// A layer without parameters. A lambda must name the types of its arguments.
template <typename Function>
LazyLayer function_layer(std::string name, Function function) {
  return modules::adapt(std::move(name), [function = std::move(function)] {
    modules::Module module;
    module.forward = [own = function](const Payload& input) mutable { return modules::call(own, input); };
    return module;
  });
}

}  // namespace baton
