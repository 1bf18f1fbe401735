// Gemma 2 (Gemma Team, 2024). It has norms on both sides of each branch, whose gain is 1 + w; a GeGLU MLP;
// scaled and tied embeddings; soft caps on the attention scores and the logits; and a sliding window in every
// other layer.

#include "configs/models/families.h"

namespace baton::families {
namespace {

ModelConfig architecture(ModelConfig model) {
  model.norm_placement = NormPlacement::Sandwich;
  model.norm_unit_offset = true;
  model.activation = Activation::GegluTanh;
  model.tie_embeddings = model.scale_embeddings = true;
  model.attention_softcap = 50;
  model.logit_softcap = 30;
  model.sliding_window = {.size = 4096, .full_interval = 2};
  return model;
}

// transformers builds the window's mask even if no layer uses it, so the size cannot be null.
std::vector<HfSetting> write_other_keys(const ModelConfig& model) {
  if (model.sliding_window.size > 0) return {};
  return {{"sliding_window", model.max_positions}};
}

HfArchitecture in_transformers(HfArchitecture hf) {
  hf.class_name = "Gemma2ForCausalLM";
  hf.defaults = architecture(hf.defaults);
  hf.defaults.num_layers = 26;
  hf.defaults.hidden_size = 2304;
  hf.defaults.num_attention_heads = 8;
  hf.defaults.num_kv_heads = 4;
  hf.defaults.head_dim = hf.defaults.query_pre_attn_scalar = 256;
  hf.defaults.intermediate_size = 9216;
  hf.defaults.max_positions = 8192;
  hf.defaults.vocab_size = 256000;
  hf.defaults.padding_id = 0;

  hf.remove_key("hidden_act");
  hf.remove_key("mlp_bias");
  hf.keys.insert(hf.keys.end(), {{"hidden_activation", &ModelConfig::activation},
                                 {"query_pre_attn_scalar", &ModelConfig::query_pre_attn_scalar},
                                 nullable_key("sliding_window", &SlidingWindow::size),
                                 nullable_key("attn_logit_softcapping", &ModelConfig::attention_softcap),
                                 nullable_key("final_logit_softcapping", &ModelConfig::logit_softcap)});
  hf.layer_types = HfArchitecture::LayerTypes::Always;
  hf.has_padding_id = true;
  hf.write_other_keys = write_other_keys;

  hf.tensors.set({{"blocks.{}.attention.output_norm", "layers.{}.post_attention_layernorm"},
                  {"blocks.{}.mlp.norm", "layers.{}.pre_feedforward_layernorm"},
                  {"blocks.{}.mlp.output_norm", "layers.{}.post_feedforward_layernorm"}});
  return hf;
}

}  // namespace

ModelFamily gemma2() {
  const ModelFamily parent = llama();
  return {.name = "gemma2",
          .defaults = architecture(parent.defaults),
          .transformers = in_transformers(*parent.transformers)};
}

}  // namespace baton::families
