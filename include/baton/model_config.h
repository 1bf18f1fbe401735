#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace baton {

enum class Positions { Rotary, Learned, Sinusoidal, None };
enum class NormKind { LayerNorm, RmsNorm };
enum class NormPlacement { Pre, Post };
enum class Activation { Gelu, GeluTanh, Relu, Geglu, Swiglu };

// How a weight matrix is initialized, for hidden size h and L layers. Biases start at 0, except under Torch.
enum class InitMethod {
  Normal,        // Normal, with standard deviation `init_std`.
  ScaledNormal,  // Normal, with `init_std` / sqrt(2L).
  Small,         // Normal, with sqrt(2 / 5h).
  Wang,          // Normal, with 2 / (L sqrt(h)).
  Uniform,       // Uniform within +-`init_range`.
  Torch,         // As torch.nn.Linear: weight and bias are uniform within +-1 / sqrt(inputs).
};

constexpr bool is_gated(Activation activation) {
  return activation == Activation::Geglu || activation == Activation::Swiglu;
}

struct RotaryScaling {
  enum class Type { None, Linear, Llama3 };
  Type type = Type::None;
  double factor = 1;
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  int64_t original_max_positions = 8192;

  bool operator==(const RotaryScaling&) const = default;
};

// In the listed layers, position i sees j <= i only if both lie in one block or j is a global token.
struct SparseAttention {
  std::vector<int64_t> layers;
  int64_t block_size = 64;
  int64_t global_tokens = 16;

  bool operator==(const SparseAttention&) const = default;
};

// In every `interval`th block, counting from 1, the MLP is a mixture of experts.
struct MoeConfig {
  int64_t num_experts = 1;  // 1 is a dense model.
  int64_t top_k = 2;
  double capacity_factor = 0;  // 0 drops no token.
  double aux_loss_weight = 0.01;
  int64_t interval = 1;
  bool normalize_weights = true;  // The chosen experts' weights add up to 1.

  bool in_block(int64_t block) const { return num_experts > 1 && (block + 1) % interval == 0; }
  bool operator==(const MoeConfig&) const = default;
};

// The architecture. Every field is explicit here: `type` only names the family that gave the defaults.
struct ModelConfig {
  std::string type = "gpt_neox";
  int64_t num_layers = 0;
  int64_t hidden_size = 0;
  int64_t num_attention_heads = 0;
  int64_t num_kv_heads = 0;
  int64_t head_dim = 0;
  int64_t intermediate_size = 0;  // The true width: a gated MLP projects to twice this.
  int64_t seq_length = 0;
  int64_t max_positions = 0;  // The longest context, at least `seq_length`; the rows of a learned table.
  int64_t vocab_size = 0;     // 0 until `resolve_vocabulary` has seen the tokenizer.
  int64_t vocab_multiple = 1;

  Positions positions = Positions::Rotary;
  double rotary_pct = 0.25;
  double rotary_base = 10000;
  RotaryScaling rotary_scaling;

  NormKind norm = NormKind::LayerNorm;
  NormPlacement norm_placement = NormPlacement::Pre;
  double norm_eps = 1e-5;
  bool final_norm = true;

  Activation activation = Activation::Gelu;
  bool parallel_residual = true;
  bool tie_embeddings = false;
  bool scale_embeddings = false;          // Multiply token embeddings by sqrt(hidden_size).
  bool scale_attention = true;            // Divide attention scores by sqrt(head_dim).
  bool scale_attention_by_layer = false;  // Also divide them by the layer's number, from 1.
  SparseAttention sparse_attention;
  MoeConfig moe;

  bool qkv_bias = true;
  bool attention_output_bias = true;
  bool mlp_bias = true;
  bool head_bias = false;

  double hidden_dropout = 0;  // On the output of attention and of the MLP.
  double attention_dropout = 0;
  double embedding_dropout = 0;

  InitMethod init_method = InitMethod::Small;        // The QKV and up projections.
  InitMethod output_init_method = InitMethod::Wang;  // The two projections into the residual stream.
  InitMethod embedding_init_method = InitMethod::Small;
  InitMethod head_init_method = InitMethod::Small;
  double init_std = 0.02;
  double init_range = 0.1;

  // The most tokens that the model's attention spans; 0 is no limit. Baton has no sliding-window attention,
  // so `max_positions` may not exceed it.
  int64_t sliding_window = 0;

  int64_t rotary_dims() const { return static_cast<int64_t>(static_cast<double>(head_dim) * rotary_pct); }
  bool operator==(const ModelConfig&) const = default;
};

}  // namespace baton
