#pragma once

// The one way in which the commands and the library build a model. Once the config is read and the device is
// open, there are four steps:
//
//   1. Describe the layers as specs, which hold shapes and costs but no tensors.
//   2. Place them: cut the pipeline, and choose the schedule and what each rank holds.
//   3. Build this rank's part of the model.
//   4. Give it its first weights.
//
// The config alone sets the layout and the precision. All of the recipe's ranks call these together.

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/engine.h"
#include "engine/run/checkpoint_search.h"
#include "launcher/runtime/placement.h"

namespace baton {

struct ModelRecipe {
  const Config& config;  // With its batch sizes and precision settled. It must outlive an engine.
  const Device& device;
  const Communicator& ranks;

  std::vector<LayerSpec> specs;  // If empty, those of the GPT in the config's `model` section.

  // If empty, `place_without_memory_check`, which tells `notify` of settings that have no effect.
  Placer place;
  Notify notify = [](const std::string&) {};

  // The first of these that is set gives the weights. Without either, they are drawn from the config's seed.
  std::function<void(Model&)> set_weights;
  std::optional<StoredModel> origin;
};

// For evaluation and generation: it has no gradients and no optimizer state.
std::unique_ptr<Model> build_model(ModelRecipe recipe);

// For training, over `config.train_steps`. A `checkpoint` gives the weights in place of the recipe, and with
// them the optimizer state and the step.
std::unique_ptr<Engine> build_engine(ModelRecipe recipe,
                                     const std::optional<IntactCheckpoint>& checkpoint = std::nullopt);

}  // namespace baton
