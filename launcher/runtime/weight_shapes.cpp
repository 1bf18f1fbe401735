#include "launcher/runtime/weight_shapes.h"

#include "layers/gpt.h"
#include "layers/kernels/kernels.h"

namespace baton {

TensorShapes weight_shapes(const ModelConfig& model) {
  if (model.num_layers == 0) return {};  // The config of a program with its own layers describes no model.

  // The sizes may come from a config.json that has not been compared with its weights yet, and may be huge.
  // Neither change below alters a weight. They keep the specs' memory estimates small, and avoid a table of
  // frequencies that grows with the width.
  Config config{.model = model, .batch = {.micro = 1}};
  config.model.seq_length = 1;
  if (model.positions == Positions::Rotary) config.model.positions = Positions::None;

  TensorShapes shapes;
  for (const LayerSpec& layer : gpt_specs(config, std::make_shared<Kernels>())) {
    for (const ParameterSpec& parameter : layer.parameters) shapes[parameter.name] = parameter.shape;
  }
  return shapes;
}

}  // namespace baton
