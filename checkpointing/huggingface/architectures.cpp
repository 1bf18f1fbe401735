#include "checkpointing/huggingface/architectures.h"

#include <algorithm>
#include <tuple>

#include "checkpointing/weights.h"

namespace baton {

namespace {

using Order = HfModule::Order;
using Rows = HfModule::Rows;

HfArchitecture gpt_neox() {
  return {
      .model_type = "gpt_neox",
      .class_name = "GPTNeoXForCausalLM",
      .defaults = {.num_layers = 44,
                   .hidden_size = 6144,
                   .num_attention_heads = 64,
                   .intermediate_size = 24576,
                   .max_positions = 2048,
                   .vocab_size = 50432,
                   .rotary_pct = 0.25,
                   .activation = Activation::Gelu,
                   .parallel_residual = true},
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
      .prefix = "gpt_neox.",
      .head = "embed_out.weight",
      .modules = {{"embedding.tokens", "embed_in"},
                  {"blocks.{}.attention.norm", "layers.{}.input_layernorm"},
                  {"blocks.{}.attention.qkv", "layers.{}.attention.query_key_value", Order::ByHead},
                  {"blocks.{}.attention.out", "layers.{}.attention.dense"},
                  {"blocks.{}.mlp.norm", "layers.{}.post_attention_layernorm"},
                  {"blocks.{}.mlp.up", "layers.{}.mlp.dense_h_to_4h"},
                  {"blocks.{}.mlp.down", "layers.{}.mlp.dense_4h_to_h"},
                  {"head.norm", "final_layer_norm"}},
      .buffers = {".attention.bias", ".attention.masked_bias", "rotary_emb.inv_freq"},
  };
}

HfArchitecture gpt2() {
  return {
      .model_type = "gpt2",
      .class_name = "GPT2LMHeadModel",
      .defaults = {.num_layers = 12,
                   .hidden_size = 768,
                   .num_attention_heads = 12,
                   .max_positions = 1024,
                   .vocab_size = 50257,
                   .positions = Positions::Learned,
                   .activation = Activation::GeluTanh,
                   .parallel_residual = false,
                   .tie_embeddings = true,
                   .hidden_dropout = 0.1,
                   .attention_dropout = 0.1,
                   .embedding_dropout = 0.1},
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
      .prefix = "transformer.",
      .head = "lm_head.weight",
      .modules = {{"embedding.tokens", "wte"},
                  {"embedding.positions", "wpe"},
                  {"blocks.{}.attention.norm", "h.{}.ln_1"},
                  {"blocks.{}.attention.qkv", "h.{}.attn.c_attn", Order::Transposed},
                  {"blocks.{}.attention.out", "h.{}.attn.c_proj", Order::Transposed},
                  {"blocks.{}.mlp.norm", "h.{}.ln_2"},
                  {"blocks.{}.mlp.up", "h.{}.mlp.c_fc", Order::Transposed},
                  {"blocks.{}.mlp.down", "h.{}.mlp.c_proj", Order::Transposed},
                  {"head.norm", "ln_f"}},
      .buffers = {".attn.bias", ".attn.masked_bias"},
  };
}

HfArchitecture llama() {
  return {
      .model_type = "llama",
      .class_name = "LlamaForCausalLM",
      .defaults = {.num_layers = 32,
                   .hidden_size = 4096,
                   .num_attention_heads = 32,
                   .intermediate_size = 11008,
                   .max_positions = 2048,
                   .vocab_size = 32000,
                   .rotary_pct = 1,
                   .norm = NormKind::RmsNorm,
                   .norm_eps = 1e-6,
                   .activation = Activation::Swiglu,
                   .parallel_residual = false,
                   .qkv_bias = false,
                   .attention_output_bias = false,
                   .mlp_bias = false},
      .keys = {{"num_hidden_layers", &ModelConfig::num_layers},
               {"hidden_size", &ModelConfig::hidden_size},
               {"num_attention_heads", &ModelConfig::num_attention_heads},
               {"num_key_value_heads", &ModelConfig::num_kv_heads},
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
      .prefix = "model.",
      .head = "lm_head.weight",
      .modules = {{"embedding.tokens", "embed_tokens"},
                  {"blocks.{}.attention.norm", "layers.{}.input_layernorm"},
                  {"blocks.{}.attention.qkv", "layers.{}.self_attn.q_proj", Order::Same, Rows::Query},
                  {"blocks.{}.attention.qkv", "layers.{}.self_attn.k_proj", Order::Same, Rows::Key},
                  {"blocks.{}.attention.qkv", "layers.{}.self_attn.v_proj", Order::Same, Rows::Value},
                  {"blocks.{}.attention.out", "layers.{}.self_attn.o_proj"},
                  {"blocks.{}.mlp.norm", "layers.{}.post_attention_layernorm"},
                  {"blocks.{}.mlp.up", "layers.{}.mlp.gate_proj", Order::Same, Rows::FirstHalf},
                  {"blocks.{}.mlp.up", "layers.{}.mlp.up_proj", Order::Same, Rows::SecondHalf},
                  {"blocks.{}.mlp.down", "layers.{}.mlp.down_proj"},
                  {"head.norm", "norm"}},
      .buffers = {"rotary_emb.inv_freq"},
  };
}

// Llama without biases, and with a mixture of experts for each MLP.
HfArchitecture mixtral() {
  HfArchitecture result = llama();
  result.model_type = "mixtral";
  result.class_name = "MixtralForCausalLM";
  ModelConfig& defaults = result.defaults;
  defaults.num_kv_heads = 8;
  defaults.intermediate_size = 14336;
  defaults.max_positions = 131072;
  defaults.rotary_base = 1e6;
  defaults.norm_eps = 1e-5;
  defaults.moe = {.num_experts = 8, .top_k = 2, .aux_loss_weight = 0.001};

  std::erase_if(result.keys, [](const HfKey& key) { return key.name.ends_with("_bias"); });
  result.keys.push_back({"num_local_experts", &MoeConfig::num_experts, "num_experts"});
  result.keys.push_back({"num_experts_per_tok", &MoeConfig::top_k});
  result.keys.push_back({"router_aux_loss_coef", &MoeConfig::aux_loss_weight});
  result.modules.insert(
      result.modules.end(),
      {{"blocks.{}.mlp.router", "layers.{}.block_sparse_moe.gate"},
       {"blocks.{}.mlp.experts.up", "layers.{}.block_sparse_moe.experts.{}.w1", Order::Same, Rows::FirstHalf},
       {"blocks.{}.mlp.experts.up", "layers.{}.block_sparse_moe.experts.{}.w3", Order::Same,
        Rows::SecondHalf},
       {"blocks.{}.mlp.experts.down", "layers.{}.block_sparse_moe.experts.{}.w2"}});
  // As transformers 5 holds them in memory, and saves them without `save_original_format`.
  result.alternatives = {{"blocks.{}.mlp.router.weight", "layers.{}.mlp.gate.weight"},
                         {"blocks.{}.mlp.experts.up.weight", "layers.{}.mlp.experts.gate_up_proj"},
                         {"blocks.{}.mlp.experts.down.weight", "layers.{}.mlp.experts.down_proj"}};
  return result;
}

// The first row, and how many.
std::pair<int64_t, int64_t> range_of(Rows rows, int64_t total, const ModelConfig& model) {
  const int64_t keys = model.num_kv_heads * model.head_dim;
  switch (rows) {
    case Rows::Query:
      return {0, total - 2 * keys};
    case Rows::Key:
      return {total - 2 * keys, keys};
    case Rows::Value:
      return {total - keys, keys};
    case Rows::FirstHalf:
      return {0, total / 2};
    case Rows::SecondHalf:
      return {total / 2, total / 2};
    default:
      return {0, total};
  }
}

HfTensor arrange(const HfModule& module, const ModelConfig& model, HfTensor tensor) {
  const int64_t width = count_elements(tensor.shape) / tensor.shape.front();
  const auto [first, rows] = range_of(module.rows, tensor.shape.front(), model);
  tensor.shape.front() = rows;
  tensor.own_offset += first * width;
  if (module.order == Order::Transposed && tensor.shape.size() == 2) {
    tensor.shape = {width, rows};
    tensor.outer = width;
    tensor.inner = rows;
  } else if (module.order == Order::ByHead) {
    tensor.outer = model.num_attention_heads;
    tensor.inner = 3;
  }
  tensor.run = rows * width / (tensor.outer * tensor.inner);
  return tensor;
}

}  // namespace

std::span<const HfArchitecture> hf_architectures() {
  static const std::vector<HfArchitecture> kArchitectures{gpt_neox(), gpt2(), llama(), mixtral()};
  return kArchitectures;
}

const HfArchitecture* find_hf_architecture(std::string_view model_type) {
  const auto all = hf_architectures();
  const auto found = std::ranges::find(all, model_type, &HfArchitecture::model_type);
  return found == all.end() ? nullptr : &*found;
}

std::vector<HfTensor> hf_tensors(const HfArchitecture& architecture, const ModelConfig& model) {
  const TensorShapes shapes = weight_shapes(model);
  std::vector<HfTensor> tensors;
  const auto add = [&](const HfModule& module, int64_t block, const char* kind) {
    const std::string own = fmt::format(fmt::runtime(module.own), block) + kind;
    if (!shapes.contains(own)) return;
    TensorShape shape = shapes.at(own);
    const bool stacked = own.find(".experts.") != std::string::npos;
    if (stacked) shape.erase(shape.begin());
    for (int64_t expert = 0; expert < (stacked ? model.moe.num_experts : 1); ++expert) {
      const std::string name =
          std::string(architecture.prefix) + fmt::format(fmt::runtime(module.name), block, expert) + kind;
      tensors.push_back(arrange(module, model, {name, shape, own, expert * count_elements(shape)}));
    }
  };
  for (const HfModule& module : architecture.modules) {
    const int64_t copies = module.own.starts_with("blocks.") ? model.num_layers : 1;
    for (int64_t block = 0; block < copies; ++block) {
      for (const char* kind : {".weight", ".bias"}) add(module, block, kind);
    }
  }
  if (const auto head = shapes.find("head.output.weight"); head != shapes.end())
    tensors.push_back(arrange({}, model, {std::string(architecture.head), head->second, head->first}));
  std::ranges::sort(tensors, {}, [](const HfTensor& t) { return std::tie(t.own, t.own_offset); });
  return tensors;
}

}  // namespace baton
