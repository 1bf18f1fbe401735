#include "launcher/runtime/model_builder.h"

#include <utility>

#include "launcher/runtime/sources.h"
#include "layers/gpt.h"

namespace baton {
namespace {

Placement place_layers(ModelRecipe& recipe) {
  std::vector<LayerSpec> specs = std::exchange(recipe.specs, {});
  if (specs.empty()) specs = gpt_specs(recipe.config, recipe.device.hardware.kernels);
  if (recipe.place) return recipe.place(std::move(specs));
  return place_without_memory_check(recipe.ranks, recipe.config, recipe.device, std::move(specs),
                                    recipe.notify);
}

void set_first_weights(const ModelRecipe& recipe, Model& model) {
  if (recipe.set_weights) {
    recipe.set_weights(model);
  } else if (recipe.origin) {
    verify_weights(*recipe.origin, recipe.ranks);
    model.load(*fetch_initial_tensors(recipe.ranks, *recipe.origin, recipe.config));
  } else {
    model.initialize(recipe.config.seed);
  }
}

}  // namespace

std::unique_ptr<Model> build_model(ModelRecipe recipe) {
  Placement placement = place_layers(recipe);
  for (LayerSpec& spec : placement.specs) spec.output_shape.clear();  // Rows may be of any length.
  auto model =
      std::make_unique<Model>(recipe.config, recipe.device.hardware, std::move(placement), recipe.ranks);
  set_first_weights(recipe, *model);
  return model;
}

std::unique_ptr<Engine> build_engine(ModelRecipe recipe, const std::optional<IntactCheckpoint>& checkpoint) {
  auto engine = std::make_unique<Engine>(recipe.config, recipe.device.hardware, place_layers(recipe),
                                         recipe.ranks, recipe.config.train_steps);
  if (checkpoint) {
    engine->resume(*fetch_tensors(recipe.ranks, checkpoint->model()), checkpoint->manifest.state);
  } else {
    set_first_weights(recipe, engine->model());
  }
  return engine;
}

}  // namespace baton
