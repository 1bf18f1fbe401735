// GPT-2 (Radford et al., 2019): learned position embeddings, attention and then the MLP, and an LM head that
// is tied to the token embedding. transformers stores its linear layers as Conv1D, whose weight is [in, out].

#include "configs/models/families.h"

namespace baton::families {
namespace {

using Layout = ModuleName::Layout;

ModelConfig architecture() {
  return {.positions = Positions::Learned,
          .activation = Activation::GeluTanh,
          .parallel_residual = false,
          .tie_embeddings = true};
}

HfArchitecture in_transformers() {
  ModelConfig model = architecture();
  model.num_layers = 12;
  model.hidden_size = 768;
  model.num_attention_heads = 12;
  model.max_positions = 1024;
  model.vocab_size = 50257;
  model.hidden_dropout = model.attention_dropout = model.embedding_dropout = 0.1;

  return {
      .class_name = "GPT2LMHeadModel",
      .defaults = model,
      .keys = {{"n_layer", &ModelConfig::num_layers, "num_hidden_layers"},
               {"n_embd", &ModelConfig::hidden_size, "hidden_size"},
               {"n_head", &ModelConfig::num_attention_heads, "num_attention_heads"},
               {"n_inner", &ModelConfig::intermediate_size},
               {"n_positions", &ModelConfig::max_positions, "max_position_embeddings"},
               {"vocab_size", &ModelConfig::vocab_size},
               {"layer_norm_epsilon", &ModelConfig::norm_eps},
               {"activation_function", &ModelConfig::activation},
               {"tie_word_embeddings", &ModelConfig::tie_embeddings},
               {"scale_attn_weights", &ModelConfig::scale_attention},
               {"scale_attn_by_inverse_layer_idx", &ModelConfig::scale_attention_by_layer},
               {"resid_pdrop", &ModelConfig::hidden_dropout},
               {"embd_pdrop", &ModelConfig::embedding_dropout},
               {"attn_pdrop", &ModelConfig::attention_dropout}},
      .tensors = {.prefix = "transformer.",
                  .head = "lm_head.weight",
                  .modules = {{"embedding.tokens", "wte"},
                              {"embedding.positions", "wpe"},
                              {"blocks.{}.attention.norm", "h.{}.ln_1"},
                              {"blocks.{}.attention.qkv", "h.{}.attn.c_attn", Layout::Transposed},
                              {"blocks.{}.attention.out", "h.{}.attn.c_proj", Layout::Transposed},
                              {"blocks.{}.mlp.norm", "h.{}.ln_2"},
                              {"blocks.{}.mlp.up", "h.{}.mlp.c_fc", Layout::Transposed},
                              {"blocks.{}.mlp.down", "h.{}.mlp.c_proj", Layout::Transposed},
                              {"head.norm", "ln_f"}},
                  .buffers = {".attn.bias", ".attn.masked_bias"}},
  };
}

}  // namespace

ModelFamily gpt2() {
  ModelConfig model = architecture();
  model.init_method = model.embedding_init_method = model.head_init_method = InitMethod::Normal;
  model.output_init_method = InitMethod::ScaledNormal;
  return {.name = "gpt2", .defaults = model, .transformers = in_transformers()};
}

}  // namespace baton::families
