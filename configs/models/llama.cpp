// Llama (Touvron et al., 2023): RMSNorm, a SwiGLU MLP, rotary embeddings on the whole head, and no biases.

#include "configs/models/families.h"

namespace baton::families {
namespace {

using Layout = ModuleName::Layout;
using Rows = ModuleName::Rows;

ModelConfig architecture() {
  return {.rotary_pct = 1,
          .norm = NormKind::RmsNorm,
          .norm_eps = 1e-6,
          .activation = Activation::Swiglu,
          .parallel_residual = false,
          .qkv_bias = false,
          .attention_output_bias = false,
          .mlp_bias = false};
}

HfArchitecture in_transformers() {
  ModelConfig model = architecture();
  model.num_layers = 32;
  model.hidden_size = 4096;
  model.num_attention_heads = 32;
  model.intermediate_size = 11008;
  model.max_positions = 2048;
  model.vocab_size = 32000;

  return {
      .class_name = "LlamaForCausalLM",
      .defaults = model,
      .keys = {{"num_hidden_layers", &ModelConfig::num_layers},
               {"hidden_size", &ModelConfig::hidden_size},
               {"num_attention_heads", &ModelConfig::num_attention_heads},
               nullable_key("num_key_value_heads", &ModelConfig::num_kv_heads),
               {"head_dim", &ModelConfig::head_dim},
               {"intermediate_size", &ModelConfig::intermediate_size},
               {"max_position_embeddings", &ModelConfig::max_positions},
               {"vocab_size", &ModelConfig::vocab_size},
               {"rope_theta", &ModelConfig::rotary_base},
               {"rms_norm_eps", &ModelConfig::norm_eps},
               {"hidden_act", &ModelConfig::activation},
               {"tie_word_embeddings", &ModelConfig::tie_embeddings},
               {"attention_bias", &ModelConfig::qkv_bias},
               {"attention_bias", &ModelConfig::attention_output_bias},
               {"mlp_bias", &ModelConfig::mlp_bias},
               {"attention_dropout", &ModelConfig::attention_dropout}},
      .tensors =
          {.prefix = "model.",
           .head = "lm_head.weight",
           .modules = {{"embedding.tokens", "embed_tokens"},
                       {"blocks.{}.attention.norm", "layers.{}.input_layernorm"},
                       {"blocks.{}.attention.qkv", "layers.{}.self_attn.q_proj", Layout::Same, Rows::Query},
                       {"blocks.{}.attention.qkv", "layers.{}.self_attn.k_proj", Layout::Same, Rows::Key},
                       {"blocks.{}.attention.qkv", "layers.{}.self_attn.v_proj", Layout::Same, Rows::Value},
                       {"blocks.{}.attention.out", "layers.{}.self_attn.o_proj"},
                       {"blocks.{}.mlp.norm", "layers.{}.post_attention_layernorm"},
                       {"blocks.{}.mlp.up", "layers.{}.mlp.gate_proj", Layout::Same, Rows::FirstHalf},
                       {"blocks.{}.mlp.up", "layers.{}.mlp.up_proj", Layout::Same, Rows::SecondHalf},
                       {"blocks.{}.mlp.down", "layers.{}.mlp.down_proj"},
                       {"head.norm", "norm"}},
           .buffers = {"rotary_emb.inv_freq"}},
  };
}

}  // namespace

ModelFamily llama() {
  ModelConfig model = architecture();
  model.init_method = model.output_init_method = InitMethod::Normal;
  model.embedding_init_method = model.head_init_method = InitMethod::Normal;
  return {.name = "llama",
          .defaults = model,
          .mlp_ratio = {.numerator = 8, .denominator = 3, .multiple = 256},
          .transformers = in_transformers()};
}

}  // namespace baton::families
