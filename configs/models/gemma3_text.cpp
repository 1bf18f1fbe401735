// The language model of Gemma 3 (Gemma Team, 2025). It is Gemma 2 with QK-norm in place of the soft caps.
// Five layers in six have a sliding window, and those have a lower rotary base and no rotary scaling.

#include "configs/models/families.h"

namespace baton::families {
namespace {

ModelConfig architecture(ModelConfig model) {
  model.qk_norm = QkNorm::Head;
  model.attention_softcap = model.logit_softcap = 0;
  model.rotary_base = 1e6;
  model.sliding_window.full_interval = 6;
  model.sliding_window.rotary_base = 1e4;
  return model;
}

void read_other_keys(const HfConfigReader& config, ModelConfig& model) {
  config.read("sliding_window_pattern", model.sliding_window.full_interval, 1);
  config.read("rope_local_base_freq", model.sliding_window.rotary_base);
  if (config.has("attn_logit_softcapping"))
    config.notice("attn_logit_softcapping",
                  "transformers does not apply it in Gemma 3, so neither does Baton");
}

HfArchitecture in_transformers(HfArchitecture hf) {
  hf.class_name = "Gemma3ForCausalLM";
  hf.defaults = architecture(hf.defaults);
  hf.defaults.max_positions = 131072;
  hf.defaults.vocab_size = 262208;

  hf.remove_key("attn_logit_softcapping");
  hf.rotary.by_layer_type = true;
  hf.read_other_keys = read_other_keys;

  hf.tensors.set({{"blocks.{}.attention.q_norm", "layers.{}.self_attn.q_norm"},
                  {"blocks.{}.attention.k_norm", "layers.{}.self_attn.k_norm"}});
  hf.multimodal = {.model_type = "gemma3",
                   .prefixes = {{"language_model.model.", "model."},
                                {"language_model.lm_head.", "lm_head."},
                                {"language_model.", "model."},
                                {"model.language_model.", "model."}},
                   .other_parts = {"vision_tower.", "multi_modal_projector.", "model.vision_tower.",
                                   "model.multi_modal_projector."}};
  return hf;
}

}  // namespace

ModelFamily gemma3_text() {
  const ModelFamily parent = gemma2();
  return {.name = "gemma3_text",
          .defaults = architecture(parent.defaults),
          .transformers = in_transformers(*parent.transformers)};
}

}  // namespace baton::families
