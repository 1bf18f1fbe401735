// Mixtral (Jiang et al., 2024) is Llama with a mixture of experts in place of each MLP. A router sends each
// token to two of eight experts.

#include "configs/models/families.h"

namespace baton::families {
namespace {

using Layout = ModuleName::Layout;
using Rows = ModuleName::Rows;

ModelConfig architecture(ModelConfig model) {
  model.rotary_base = 1e6;
  model.norm_eps = 1e-5;
  model.moe = {.num_experts = 8, .top_k = 2, .aux_loss_weight = 0.001};
  return model;
}

void read_other_keys(const HfConfigReader& config, ModelConfig& model) {
  read_auxiliary_loss_switch(config, model.moe);
  double jitter = 0;
  config.read("router_jitter_noise", jitter);
  if (jitter != 0) config.refuse("router_jitter_noise", "Baton trains without it, so set it to 0 there");
}

HfArchitecture in_transformers(HfArchitecture hf) {
  hf.class_name = "MixtralForCausalLM";
  hf.defaults = architecture(hf.defaults);
  hf.defaults.num_kv_heads = 8;
  hf.defaults.intermediate_size = 14336;
  hf.defaults.max_positions = 131072;

  hf.remove_key("attention_bias");
  hf.remove_key("mlp_bias");
  hf.keys.push_back(nullable_key("sliding_window", &SlidingWindow::size));
  hf.keys.push_back({"num_local_experts", &MoeConfig::num_experts, "num_experts"});
  hf.keys.push_back({"num_experts_per_tok", &MoeConfig::top_k});
  hf.keys.push_back({"router_aux_loss_coef", &MoeConfig::aux_loss_weight});
  hf.read_other_keys = read_other_keys;
  hf.heads_divide_hidden_size = false;

  hf.tensors.modules.insert(hf.tensors.modules.end(),
                            {{"blocks.{}.mlp.router", "layers.{}.block_sparse_moe.gate"},
                             {"blocks.{}.mlp.experts.up", "layers.{}.block_sparse_moe.experts.{}.w1",
                              Layout::Same, Rows::FirstHalf},
                             {"blocks.{}.mlp.experts.up", "layers.{}.block_sparse_moe.experts.{}.w3",
                              Layout::Same, Rows::SecondHalf},
                             {"blocks.{}.mlp.experts.down", "layers.{}.block_sparse_moe.experts.{}.w2"}});
  hf.tensors.alternatives = fused_experts();
  return hf;
}

}  // namespace

ModelFamily mixtral() {
  const ModelFamily dense = llama();
  return {.name = "mixtral",
          .defaults = architecture(dense.defaults),
          .mlp_ratio = {.numerator = 7, .denominator = 2},
          .transformers = in_transformers(*dense.transformers)};
}

}  // namespace baton::families
