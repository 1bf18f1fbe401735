// Mistral (Jiang et al., 2023) is Llama with a sliding window in every layer. Its later releases turn that
// off.

#include "configs/models/families.h"

namespace baton::families {
namespace {

ModelConfig architecture(ModelConfig model) {
  model.sliding_window.size = 4096;
  return model;
}

HfArchitecture in_transformers(HfArchitecture hf) {
  hf.class_name = "MistralForCausalLM";
  hf.defaults = architecture(hf.defaults);
  hf.defaults.num_kv_heads = 8;
  hf.defaults.intermediate_size = 14336;
  hf.defaults.max_positions = 131072;

  hf.remove_key("attention_bias");
  hf.remove_key("mlp_bias");
  hf.keys.push_back(nullable_key("sliding_window", &SlidingWindow::size));
  hf.layer_types = HfArchitecture::LayerTypes::IfMixed;  // With that key, transformers loads it as Ministral.
  hf.heads_divide_hidden_size = false;
  hf.has_padding_id = true;
  return hf;
}

}  // namespace

ModelFamily mistral() {
  const ModelFamily parent = llama();
  return {.name = "mistral",
          .defaults = architecture(parent.defaults),
          .mlp_ratio = {.numerator = 7, .denominator = 2},
          .transformers = in_transformers(*parent.transformers)};
}

}  // namespace baton::families
