#include "launcher/runtime/weight_shapes.h"

#include "layers/gpt.h"
#include "layers/kernels/kernels.h"
#include "layers/random.h"

namespace baton {

namespace {

std::map<std::string, ParameterSpec> parameter_specs(const ModelConfig& model) {
  if (model.num_layers == 0) return {};  // The config of a program with its own layers describes no model.

  // The sizes may come from a config.json that has not been compared with its weights yet, and may be huge.
  // Neither change below alters a weight. They keep the specs' memory estimates small, and avoid a table of
  // frequencies that grows with the width.
  Config config{.model = model, .batch = {.micro = 1}};
  config.model.seq_length = 1;
  if (model.positions == Positions::Rotary) config.model.positions = Positions::None;

  std::map<std::string, ParameterSpec> specs;
  for (const LayerSpec& layer : gpt_specs(config, std::make_shared<Kernels>())) {
    for (const ParameterSpec& parameter : layer.parameters) specs.emplace(parameter.name, parameter);
  }
  return specs;
}

class InitialTensors final : public TensorSource {
 public:
  InitialTensors(const ModelConfig& model, uint64_t seed) : specs_(parameter_specs(model)), rng_(seed) {
    for (const auto& [name, spec] : specs_) shapes_[name] = spec.shape;
  }

  const TensorShapes& shapes() const override { return shapes_; }

  void read(const std::string& name, int64_t offset, std::span<float> values) const override {
    rng_.initialize(specs_.at(name), offset, values);
  }

 private:
  std::map<std::string, ParameterSpec> specs_;
  CounterRng rng_;
  TensorShapes shapes_;
};

}  // namespace

TensorShapes weight_shapes(const ModelConfig& model) { return InitialTensors(model, 0).shapes(); }

std::unique_ptr<TensorSource> initial_tensors(const ModelConfig& model, uint64_t seed) {
  return std::make_unique<InitialTensors>(model, seed);
}

}  // namespace baton
