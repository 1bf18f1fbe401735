#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <baton/layer.h>

namespace baton {
namespace modules {
class ParameterRegistry;
}

// An entry in a program's list of layers, before it is known where the layer will run. Listing one entry
// twice uses the same weights twice. `module_layer` and `function_layer` make these from LibTorch code.
class LazyLayer {
 public:
  // One place in the list.
  struct Use {
    std::string name;  // The layer's own; a second use is "name-2".
    bool is_first = false;
    bool gives_loss = false;                            // It is the last, and no loss function follows it.
    bool is_replicated = false;                         // Other ranks run the same layer on other rows.
    std::shared_ptr<modules::ParameterRegistry> registry = nullptr;  // Baton's own.
  };

  struct Recipe {
    std::string name;
    std::function<LayerSpec(const Config&, const Use&)> describe;

    // On the CPU, by parameter. Without this, the spec's initializers give them.
    std::function<std::map<std::string, at::Tensor>(const Config&, const Use&)> initial_values;

    // Of one sample, where the layer takes nothing else. The layer before it is held to that.
    std::vector<int64_t> input_shape;

    // Throw if the layer, as the first or as the last, cannot work on a batch.
    std::function<void(const Payload&)> check_inputs;
    std::function<void(const Payload&)> check_targets;
  };

  explicit LazyLayer(Recipe recipe) : recipe_(std::make_shared<const Recipe>(std::move(recipe))) {}

  // A layer that writes out its own backward passes.
  LazyLayer(LayerSpec spec);  // NOLINT(google-explicit-constructor)

  // This layer, with its parameter `own` being an earlier layer's `other`: `tied("head.weight",
  // "embed.weight")`.
  LazyLayer tied(const std::string& own, const std::string& other) const;

  const std::string& name() const { return recipe_->name; }
  const Recipe& recipe() const { return *recipe_; }
  const std::map<std::string, std::string>& ties() const { return ties_; }

 private:
  std::shared_ptr<const Recipe> recipe_;  // Its address tells a second use from a clash of names.
  std::map<std::string, std::string> ties_;
};

using Layers = std::vector<LazyLayer>;

}  // namespace baton
