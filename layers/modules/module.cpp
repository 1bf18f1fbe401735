// Runs a torch::nn module as a Layer. The forward pass records an autograd graph and saves its leaves and its
// outputs. The backward pass differentiates that graph, and adds the weights' gradients to the engine's.
// Autograd finds the input's and the weights' gradients together, so `backward_weight` has nothing left to
// do.

#include <ATen/core/grad_mode.h>
#include <baton/module.h>

#include <algorithm>

#include "base/error.h"
#include "layers/modules/autograd.h"
#include "layers/modules/checks.h"
#include "layers/modules/deterministic.h"
#include "layers/modules/parameter_binder.h"
#include "layers/modules/parameter_registry.h"
#include "layers/modules/seeded_generators.h"
#include "layers/modules/with_loss.h"
#include "layers/random.h"

namespace baton::modules {
namespace {

class ModuleLayer final : public Layer {
 public:
  ModuleLayer(Module module, ParameterBinder binder, const Config& config, const LazyLayer::Use& use)
      : module_(std::move(module)),
        binder_(std::move(binder)),
        rng_(CounterRng(config.seed).stream(use.name)),
        dtype_(compute_dtype(config.precision)),
        is_first_(use.is_first),
        is_replicated_(use.is_replicated) {}

  // Saves the graph's leaves, its outputs, and the module's buffers.
  Forward forward(const Payload& input, const MicroBatch& batch) const override {
    const at::AutoGradMode autograd(batch.training);
    const at::Device device = input.tensor().device();
    const SeededGenerators generators(rng_.stream(std::to_string(batch.first_sample)), device);
    const ParameterBinder::Binding binding(binder_, batch);
    if (module_.set_training) module_.set_training(batch.training);

    auto [arguments, saved] =
        start_graph(input, batch.training && !is_first_, is_first_ ? std::optional(dtype_) : std::nullopt);
    Payload output = module_.forward(arguments);
    require_tensors(output, device);
    if (const Member* changed = is_replicated_ ? binder_.changed_parameter() : nullptr) {
      throw Error(
          "it changed its parameter {} in place, which would set the replicas' copies apart. Leave that to "
          "the optimizer, and compute with a changed copy",
          changed->name);
    }
    if (batch.training && !batch.recomputing) binder_.keep_buffers(batch);

    if (batch.training) {
      push_group(saved, output.tensors);
      push_group(saved, binder_.buffers());
    }
    for (at::Tensor& tensor : output.tensors) tensor = as_plain(tensor);
    return {std::move(output), batch.training ? std::move(saved) : Tensors{}};
  }

  Backward backward_input(const Payload& output_gradient, Tensors saved,
                          const MicroBatch& batch) const override {
    const ParameterBinder::Binding binding(binder_, pop_group(saved));
    const Tensors outputs = pop_group(saved);
    const SeededGenerators generators(rng_.stream(fmt::format("{} back", batch.first_sample)),
                                      outputs.front().device());
    binder_.forget(batch);
    const auto trained = binder_.trained();
    Tensors weights(trained.size());
    std::ranges::transform(trained, weights.begin(), [](const auto& pair) { return pair.first; });

    auto [of_inputs, of_weights] = differentiate(outputs, output_gradient.tensors, saved, weights);
    for (size_t i = 0; i < trained.size(); ++i) {
      if (of_weights[i].defined()) trained[i].second.add_(of_weights[i]);
    }
    return {.input_gradient = is_first_ ? Payload() : std::move(of_inputs)};
  }

  void backward_weight(Tensors /*pending*/, const MicroBatch& /*batch*/) const override {}

 private:
  Module module_;
  mutable ParameterBinder binder_;
  CounterRng rng_;
  at::ScalarType dtype_;
  bool is_first_;
  bool is_replicated_;
};

// Makes the same module every time, on every rank.
struct SeededFactory {
  std::string name;
  std::function<Module()> make;

  std::pair<Module, std::vector<Member>> operator()(const Config& config, const LazyLayer::Use& use) const {
    const SeededGenerators generators(CounterRng(config.seed).stream(name), at::kCPU);
    Module module = make();
    std::vector<Member> members = members_of(module, name, use);
    return {std::move(module), std::move(members)};
  }
};

LayerSpec describe_module(const SeededFactory& factory, const Config& config, const LazyLayer::Use& use) {
  LayerSpec spec{.name = use.name, .block = 0, .fused_backward = true};
  int64_t weights = 0;
  for (const auto& [name, tensor, role] : factory(config, use).second) {
    role == Role::Buffer ? use.registry->add_buffer(tensor) : use.registry->add_parameter(name, tensor);
    spec.parameters.push_back(
        {.name = name, .shape = tensor.sizes().vec(), .decays = tensor.dim() > 1, .role = role});
    if (role != Role::Buffer) weights += tensor.numel();
  }
  // Estimate the cost as if every weight were in a matmul over the rows, or over the tokens in a GPT.
  const int64_t rows = config.batch.micro * std::max<int64_t>(config.model.seq_length, 1);
  const double forward = 2 * static_cast<double>(rows) * static_cast<double>(weights + 1);
  spec.cost = {.forward = forward, .backward_input = 2 * forward};

  spec.build = [factory, config, use, parameters = spec.parameters](const std::vector<const Parameter*>& held,
                                                                    const PeerGroups&) {
    try {
      auto [module, members] = factory(config, use);
      const auto fits = [](const Member& member, const ParameterSpec& parameter) {
        return member.name == parameter.name && member.tensor.sizes() == at::IntArrayRef(parameter.shape);
      };
      if (!std::ranges::equal(members, parameters, fits))
        throw Error("its factory made another module than the first time");
      ParameterBinder binder(std::move(members), held, *use.registry, config);
      return std::make_unique<ModuleLayer>(std::move(module), std::move(binder), config, use);
    } catch (...) {
      throw Error("layer {}: {}", use.name, what_was_thrown());
    }
  };
  if (!use.gives_loss) return with_determinism(std::move(spec), config);
  const auto own_loss = [](const Payload& output, const Payload& /*targets*/) { return output.tensor(); };
  return with_loss(std::move(spec), Loss::sum(own_loss), config);
}

}  // namespace

LazyLayer adapt(std::string name, std::function<Module()> make) {
  const SeededFactory factory{name, std::move(make)};
  const auto initial_values = [factory](const Config& config, const LazyLayer::Use& use) {
    std::map<std::string, at::Tensor> values;
    for (const Member& member : factory(config, use).second) values[member.name] = member.tensor.detach();
    return values;
  };
  return LazyLayer(LazyLayer::Recipe{.name = std::move(name),
                                     .describe = std::bind_front(describe_module, factory),
                                     .initial_values = initial_values});
}

}  // namespace baton::modules
