// OLMo 2 (Team OLMo, 2024) is Llama with each norm after its branch, and with an RMSNorm of all query heads
// together and one of all key heads.

#include "configs/models/families.h"

namespace baton::families {
namespace {

ModelConfig architecture(ModelConfig model) {
  model.norm_placement = NormPlacement::AfterBranch;
  model.norm_eps = 1e-5;
  model.qk_norm = QkNorm::Full;
  return model;
}

HfArchitecture in_transformers(HfArchitecture hf) {
  hf.class_name = "Olmo2ForCausalLM";
  hf.defaults = architecture(hf.defaults);
  hf.defaults.vocab_size = 50304;
  hf.defaults.padding_id = 1;

  hf.remove_key("mlp_bias");
  hf.heads_divide_hidden_size = false;
  hf.has_padding_id = true;

  hf.tensors.set({{"blocks.{}.attention.q_norm", "layers.{}.self_attn.q_norm"},
                  {"blocks.{}.attention.k_norm", "layers.{}.self_attn.k_norm"},
                  {"blocks.{}.attention.output_norm", "layers.{}.post_attention_layernorm"},
                  {"blocks.{}.mlp.output_norm", "layers.{}.post_feedforward_layernorm"}});
  return hf;
}

}  // namespace

ModelFamily olmo2() {
  const ModelFamily parent = llama();
  return {.name = "olmo2",
          .defaults = architecture(parent.defaults),
          .mlp_ratio = parent.mlp_ratio,
          .transformers = in_transformers(*parent.transformers)};
}

}  // namespace baton::families
