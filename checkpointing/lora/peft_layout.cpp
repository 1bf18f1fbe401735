#include "checkpointing/lora/peft_layout.h"

#include "configs/lora.h"

namespace baton {

std::vector<HfTensor> peft_tensors(const ModelConfig& model, const TensorShapes& shapes) {
  const LoraModules modules(model);
  std::vector<HfTensor> tensors = hf_tensors(module_names(model), model, shapes);
  std::erase_if(tensors, [&](const HfTensor& tensor) { return !modules.trains(tensor.baton_name); });
  // PEFT's matrices are never transposed, but B has its rows in the order of the module's output.
  const auto add = [&](const std::string& name, const std::string& baton_name, bool is_by_head) {
    HfTensor tensor{name, shapes.at(baton_name), baton_name};
    if (is_by_head) {
      tensor.outer = model.num_attention_heads;
      tensor.inner = 3;
    }
    tensor.chunk = count_elements(tensor.shape) / (tensor.outer * tensor.inner);
    tensors.push_back(std::move(tensor));
  };
  for (const NamedModule& module : modules.adapted) {
    add(module.name + ".lora_A.weight", module.lora_a(), false);
    add(module.name + ".lora_B.weight", module.lora_b(), module.layout == ModuleName::Layout::ByHead);
  }
  return tensors;
}

}  // namespace baton
