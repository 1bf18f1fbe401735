#include "layers/adapter/module.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>

#include "configs/error.h"
#include "layers/adapter/autograd.h"
#include "layers/adapter/members.h"
#include "layers/adapter/seeded_generators.h"
#include "layers/random.h"

namespace baton::adapter {
namespace {

void require_tensors(const Payload& output, at::Device device) {
  if (output.tensors.empty()) throw Error("it returned no tensor");
  for (size_t i = 0; i < output.tensors.size(); ++i) {
    const at::Tensor& tensor = output.tensors[i];
    if (!tensor.defined()) throw Error("its output {} is an undefined tensor", i);
    if (tensor.layout() != at::kStrided) throw Error("its output {} is not a dense tensor", i);
    if (tensor.device() != device)
      throw Error("its output {} is on {}, but the pipeline is on {}", i, tensor.device().str(),
                  device.str());
  }
}

class ModuleLayer final : public Layer {
 public:
  ModuleLayer(Module module, Lender lender, const Config& config, const LazyLayer::Use& use)
      : module_(std::move(module)),
        lender_(std::move(lender)),
        rng_(RngTracker(config.seed).stream(use.name)),
        dtype_(compute_dtype(config.precision)),
        is_first_(use.is_first) {}

  // Saves the two ends of the graph: the leaves, then an undefined tensor, then the outputs.
  Forward forward(const Payload& input, const MicroBatch& batch) const override {
    const at::AutoGradMode autograd(batch.training);
    const at::Device device = input.tensor().device();
    const SeededGenerators generators(rng_.stream(std::to_string(batch.first_sample)), device);
    const Lender::Loan loan(lender_, batch);
    if (module_.set_training) module_.set_training(batch.training);

    auto [arguments, saved] =
        start_graph(input, batch.training && !is_first_, is_first_ ? std::optional(dtype_) : std::nullopt);
    Payload output = module_.forward(arguments);
    require_tensors(output, device);
    if (batch.training && !batch.recomputing) lender_.keep_buffers(batch);

    saved.emplace_back();
    for (at::Tensor& tensor : output.tensors) {
      saved.push_back(tensor);
      tensor = tensor.detach().contiguous();
    }
    return {std::move(output), batch.training ? std::move(saved) : Tensors{}};
  }

  Backward backward_input(const Payload& output_gradient, Tensors saved,
                          const MicroBatch& batch) const override {
    const Lender::Loan loan(lender_, batch);
    lender_.forget(batch);
    const auto trained = lender_.trained();
    Tensors weights(trained.size());
    std::ranges::transform(trained, weights.begin(), [](const auto& pair) { return pair.first; });

    const auto divide = std::ranges::find_if(saved, [](const at::Tensor& each) { return !each.defined(); });
    auto [of_inputs, of_weights] = differentiate(Tensors(divide + 1, saved.end()), output_gradient.tensors,
                                                 Tensors(saved.begin(), divide), weights);
    for (size_t i = 0; i < trained.size(); ++i) {
      if (of_weights[i].defined()) trained[i].second.add_(of_weights[i]);
    }
    return {.input_gradient = is_first_ ? Payload() : std::move(of_inputs)};
  }

  void backward_weight(Tensors /*pending*/, const MicroBatch& /*batch*/) const override {}

  at::Tensor decode(const at::Tensor& /*input*/, DecodeState& /*state*/) const override {
    throw Error("a torch::nn module has no way to continue a text");
  }

 private:
  Module module_;
  mutable Lender lender_;
  RngTracker rng_;
  at::ScalarType dtype_;
  bool is_first_;
};

// Makes the same module every time, on every rank.
struct SeededFactory {
  std::string name;
  std::function<Module()> make;

  std::pair<Module, std::vector<Member>> operator()(const Config& config, const LazyLayer::Use& use) const {
    const SeededGenerators generators(RngTracker(config.seed).stream(name), at::kCPU);
    Module module = make();
    std::vector<Member> members = members_of(module, name, use);
    return {std::move(module), std::move(members)};
  }
};

LayerSpec describe_module(const SeededFactory& factory, const Config& config, const LazyLayer::Use& use) {
  LayerSpec spec{.name = use.name, .block = 0, .fused_backward = true};
  int64_t weights = 0;
  for (const auto& [name, tensor, role] : factory(config, use).second) {
    spec.parameters.push_back(
        {.name = name, .shape = tensor.sizes().vec(), .decays = tensor.dim() > 1, .role = role});
    if (role != Role::Buffer) weights += tensor.numel();
  }
  // As if every weight were in a matmul over the rows, or in a GPT over the tokens.
  const int64_t rows = config.batch.micro * std::max<int64_t>(config.model.seq_length, 1);
  const double forward = 2 * static_cast<double>(rows) * static_cast<double>(weights + 1);
  spec.cost = {.forward = forward, .backward_input = 2 * forward};

  spec.build = [factory, config, use](const std::vector<const Parameter*>& held, const PeerGroups&) {
    auto [module, members] = factory(config, use);
    if (members.size() != held.size()) throw Error("its factory made another module than the first time");
    Lender lender(std::move(members), held, module.is_borrowed, config);
    return std::make_unique<ModuleLayer>(std::move(module), std::move(lender), config, use);
  };
  return spec;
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

}  // namespace baton::adapter
