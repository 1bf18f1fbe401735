// Qwen3's mixture of experts (Yang et al., 2025). A router sends each token to 8 of 128 narrow experts. Any
// layer can instead have a dense MLP, which has a width of its own.

#include "configs/models/families.h"

namespace baton::families {
namespace {

using Layout = ModuleName::Layout;
using Rows = ModuleName::Rows;

ModelConfig architecture(ModelConfig model) {
  model.moe = {.num_experts = 128, .top_k = 8, .aux_loss_weight = 0.001};
  return model;
}

void read_other_keys(const HfConfigReader& config, ModelConfig& model) {
  bool has_window = false;
  config.read("use_sliding_window", has_window);
  if (!has_window) model.sliding_window.size = 0;

  read_auxiliary_loss_switch(config, model.moe);
  std::vector<int64_t>& dense = model.moe.dense_layers;
  std::vector<int64_t> listed;
  config.read("mlp_only_layers", listed);
  for (int64_t layer = 0; layer < model.num_layers; ++layer) {
    if (std::ranges::find(listed, layer) != listed.end()) dense.push_back(layer);
  }
}

std::vector<HfSetting> write_other_keys(const ModelConfig& model) {
  return {{"use_sliding_window", model.sliding_window.size > 0}, {"mlp_only_layers", model.moe.dense_layers}};
}

HfArchitecture in_transformers(HfArchitecture hf) {
  hf.class_name = "Qwen3MoeForCausalLM";
  hf.defaults = architecture(hf.defaults);
  hf.defaults.num_layers = 24;
  hf.defaults.hidden_size = 2048;
  hf.defaults.num_kv_heads = 4;
  hf.defaults.head_dim = 0;
  hf.defaults.intermediate_size = 6144;
  hf.defaults.moe.intermediate_size = 768;
  hf.defaults.moe.normalize_weights = false;

  hf.keys.insert(hf.keys.end(), {{"num_experts", &MoeConfig::num_experts, "num_local_experts"},
                                 {"num_experts_per_tok", &MoeConfig::top_k},
                                 {"moe_intermediate_size", &MoeConfig::intermediate_size},
                                 {"decoder_sparse_step", &MoeConfig::interval},
                                 {"norm_topk_prob", &MoeConfig::normalize_weights},
                                 {"router_aux_loss_coef", &MoeConfig::aux_loss_weight}});
  hf.layer_types = HfArchitecture::LayerTypes::Never;
  hf.read_other_keys = read_other_keys;
  hf.write_other_keys = write_other_keys;

  hf.tensors.set(
      {{"blocks.{}.mlp.router", "layers.{}.mlp.gate"},
       {"blocks.{}.mlp.experts.up", "layers.{}.mlp.experts.{}.gate_proj", Layout::Same, Rows::FirstHalf},
       {"blocks.{}.mlp.experts.up", "layers.{}.mlp.experts.{}.up_proj", Layout::Same, Rows::SecondHalf},
       {"blocks.{}.mlp.experts.down", "layers.{}.mlp.experts.{}.down_proj"}});
  hf.tensors.alternatives = fused_experts();
  return hf;
}

}  // namespace

ModelFamily qwen3_moe() {
  const ModelFamily parent = qwen3();
  return {.name = "qwen3_moe",
          .defaults = architecture(parent.defaults),
          .mlp_ratio = parent.mlp_ratio,
          .transformers = in_transformers(*parent.transformers)};
}

}  // namespace baton::families
