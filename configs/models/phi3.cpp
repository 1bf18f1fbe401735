// Phi-3 and Phi-4 (Abdin et al., 2024) have Llama's maths. transformers stores their projections fused, as
// Baton does. They can have a sliding window, LongRoPE, and rotary embeddings on a part of each head.

#include "configs/models/families.h"

namespace baton::families {
namespace {

ModelConfig architecture(ModelConfig model) {
  model.norm_eps = 1e-5;
  return model;
}

HfArchitecture in_transformers(HfArchitecture hf) {
  hf.class_name = "Phi3ForCausalLM";
  hf.defaults = architecture(hf.defaults);
  hf.defaults.hidden_size = 3072;
  hf.defaults.intermediate_size = 8192;
  hf.defaults.max_positions = 4096;
  hf.defaults.vocab_size = 32064;
  hf.defaults.padding_id = 32000;

  hf.remove_key("attention_bias");
  hf.remove_key("mlp_bias");
  hf.keys.insert(hf.keys.end(), {{"partial_rotary_factor", &ModelConfig::rotary_pct},
                                 {"resid_pdrop", &ModelConfig::hidden_dropout},
                                 nullable_key("sliding_window", &SlidingWindow::size)});
  hf.rotary = {.partial = true, .only_longrope = true};
  hf.heads_divide_hidden_size = false;
  hf.has_padding_id = true;

  hf.tensors.set({{"blocks.{}.attention.qkv", "layers.{}.self_attn.qkv_proj"},
                  {"blocks.{}.mlp.up", "layers.{}.mlp.gate_up_proj"}});
  return hf;
}

}  // namespace

ModelFamily phi3() {
  const ModelFamily parent = llama();
  return {.name = "phi3",
          .defaults = architecture(parent.defaults),
          .mlp_ratio = parent.mlp_ratio,
          .transformers = in_transformers(*parent.transformers)};
}

}  // namespace baton::families
