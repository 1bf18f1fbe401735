#pragma once

#include <baton/lazy_layer.h>

#include <span>

namespace baton {

class Kernels;

// A program's layers, made into the specs of one model.
class LayerList {
 public:
  struct Situation {
    bool last_gives_loss = false;
    bool is_replicated = false;
  };

  // Refuses names that are unfit for a checkpoint, or that two different layers have.
  LayerList(Layers layers, Situation situation);

  const Layers& layers() const { return layers_; }

  // Throws InputError, naming the layer.
  std::vector<LayerSpec> describe(const Config& config);

  // A hash of a parameter's initial value. Call `describe` first.
  size_t fingerprint(const std::string& parameter) const;

  // Fills `values` with a parameter's initial value, from element `offset` on. Call `describe` first. The
  // values of the last module that was needed stay cached until `forget_values`.
  void initialize(const Config& config, const ParameterSpec& parameter, int64_t offset,
                  std::span<float> values);
  void forget_values() { values_.clear(); }

 private:
  Layers layers_;
  std::shared_ptr<modules::ParameterRegistry> registry_;
  std::vector<LazyLayer::Use> uses_;
  std::map<std::string, size_t> declared_by_;  // The first layer that has each parameter.
  std::map<std::string, at::Tensor> values_;
};

// The units of `config.model`, as `gpt_specs` gives them.
Layers lazy_gpt(const Config& config, const std::shared_ptr<const Kernels>& kernels);

}  // namespace baton
