// GPT-NeoX (Black et al., 2022) and Pythia. Attention and the MLP run in parallel on the same input, and
// rotary embeddings turn a quarter of each head. ModelConfig's own defaults are this family's.

#include "configs/models/families.h"

namespace baton::families {
namespace {

using Layout = ModuleName::Layout;

HfArchitecture in_transformers() {
  ModelConfig model;
  model.num_layers = 44;
  model.hidden_size = 6144;
  model.num_attention_heads = 64;
  model.intermediate_size = 24576;
  model.max_positions = 2048;
  model.vocab_size = 50432;

  return {
      .class_name = "GPTNeoXForCausalLM",
      .defaults = model,
      .keys = {{"num_hidden_layers", &ModelConfig::num_layers},
               {"hidden_size", &ModelConfig::hidden_size},
               {"num_attention_heads", &ModelConfig::num_attention_heads},
               {"intermediate_size", &ModelConfig::intermediate_size},
               {"max_position_embeddings", &ModelConfig::max_positions},
               {"vocab_size", &ModelConfig::vocab_size},
               {"rotary_pct", &ModelConfig::rotary_pct, "partial_rotary_factor"},
               {"rotary_emb_base", &ModelConfig::rotary_base, "rope_theta"},
               {"layer_norm_eps", &ModelConfig::norm_eps},
               {"hidden_act", &ModelConfig::activation},
               {"use_parallel_residual", &ModelConfig::parallel_residual},
               {"tie_word_embeddings", &ModelConfig::tie_embeddings},
               {"attention_bias", &ModelConfig::qkv_bias},
               {"attention_bias", &ModelConfig::attention_output_bias},
               {"hidden_dropout", &ModelConfig::hidden_dropout},
               {"hidden_dropout", &ModelConfig::embedding_dropout},
               {"attention_dropout", &ModelConfig::attention_dropout}},
      .tensors = {.prefix = "gpt_neox.",
                  .head = "embed_out.weight",
                  .modules = {{"embedding.tokens", "embed_in"},
                              {"blocks.{}.attention.norm", "layers.{}.input_layernorm"},
                              {"blocks.{}.attention.qkv", "layers.{}.attention.query_key_value",
                               Layout::ByHead},
                              {"blocks.{}.attention.out", "layers.{}.attention.dense"},
                              {"blocks.{}.mlp.norm", "layers.{}.post_attention_layernorm"},
                              {"blocks.{}.mlp.up", "layers.{}.mlp.dense_h_to_4h"},
                              {"blocks.{}.mlp.down", "layers.{}.mlp.dense_4h_to_h"},
                              {"head.norm", "final_layer_norm"}},
                  .buffers = {".attention.bias", ".attention.masked_bias", "rotary_emb.inv_freq"}},
      .rotary = {.partial = true},
  };
}

}  // namespace

ModelFamily gpt_neox() { return {.name = "gpt_neox", .transformers = in_transformers()}; }

}  // namespace baton::families
