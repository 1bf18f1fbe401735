// Qwen3 (Yang et al., 2025) is Qwen2 without the biases, and with an RMSNorm of each query head and key head.

#include "configs/models/families.h"

namespace baton::families {
namespace {

ModelConfig architecture(ModelConfig model) {
  model.qk_norm = QkNorm::Head;
  model.qkv_bias = false;
  return model;
}

HfArchitecture in_transformers(HfArchitecture hf) {
  hf.class_name = "Qwen3ForCausalLM";
  hf.defaults = architecture(hf.defaults);
  hf.defaults.head_dim = 128;

  hf.keys.push_back({"attention_bias", &ModelConfig::qkv_bias});
  hf.keys.push_back({"attention_bias", &ModelConfig::attention_output_bias});
  hf.tensors.set({{"blocks.{}.attention.q_norm", "layers.{}.self_attn.q_norm"},
                  {"blocks.{}.attention.k_norm", "layers.{}.self_attn.k_norm"}});
  return hf;
}

}  // namespace

ModelFamily qwen3() {
  const ModelFamily parent = qwen2();
  return {.name = "qwen3",
          .defaults = architecture(parent.defaults),
          .mlp_ratio = {.numerator = 3},
          .transformers = in_transformers(*parent.transformers)};
}

}  // namespace baton::families
