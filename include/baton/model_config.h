#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

namespace baton {

enum class Positions { Rotary, Learned, Sinusoidal, None };
enum class NormKind { LayerNorm, RmsNorm };
enum class Activation { Gelu, GeluTanh, Relu, Geglu, Swiglu, GegluTanh, Relu2 };

// Where the norms stand around a residual branch f.
enum class NormPlacement {
  Pre,          // x + f(norm(x))
  Post,         // norm(x + f(x))
  AfterBranch,  // x + norm(f(x))
  Sandwich,     // x + norm(f(norm(x)))
};

// A norm of the queries and one of the keys, before they are rotated.
enum class QkNorm {
  None,
  Head,  // Of each head by itself. The heads share the gains.
  Full,  // Of all heads together.
};

// How a weight matrix is initialized, for hidden size h and L layers. Biases start at 0, except under Torch.
enum class InitMethod {
  Normal,        // Normal, with standard deviation `init_std`.
  ScaledNormal,  // Normal, with `init_std` / sqrt(2L).
  Small,         // Normal, with sqrt(2 / 5h).
  Wang,          // Normal, with 2 / (L sqrt(h)).
  Uniform,       // Uniform within +-`init_range`.
  Torch,         // As torch.nn.Linear: weight and bias are uniform within +-1 / sqrt(inputs).
  Zero,
};

constexpr bool is_gated(Activation activation) {
  return activation == Activation::Geglu || activation == Activation::Swiglu ||
         activation == Activation::GegluTanh;
}

struct RotaryScaling {
  enum class Type { None, Linear, Llama3, Yarn, LongRope };
  Type type = Type::None;
  double factor = 1;
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  int64_t original_max_positions = 8192;

  // YaRN keeps the frequencies with over `beta_fast` turns in the original context, and slows those with
  // under `beta_slow` in full. With `truncate`, the ramp between them starts and ends at whole channels.
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;

  // LongRoPE divides each frequency by a factor of its own: the long one once a text has outgrown the
  // original context.
  std::vector<double> short_factor;
  std::vector<double> long_factor;

  double attention_factor = 0;  // For YaRN and LongRoPE. If it is 0, it follows from `factor`.

  // What the rotated channels of queries and keys are multiplied by.
  double magnitude() const {
    if (type != Type::Yarn && type != Type::LongRope) return 1;
    if (attention_factor > 0) return attention_factor;
    if (factor <= 1) return 1;
    if (type == Type::Yarn) return 1 + 0.1 * std::log(factor);
    return std::sqrt(1 + std::log(factor) / std::log(static_cast<double>(original_max_positions)));
  }
  bool uses_long_factor(int64_t length) const {
    return type == Type::LongRope && length > original_max_positions;
  }
  bool operator==(const RotaryScaling&) const = default;
};

// In a layer with a sliding window, position i sees j <= i only if i - j < size.
struct SlidingWindow {
  int64_t size = 0;             // 0 is no window in any layer.
  std::vector<int64_t> layers;  // If this is empty, all but every `full_interval`th, counting from 1.
  int64_t full_interval = 0;

  // If the base is above 0, these layers use it and this scaling in place of the model's.
  double rotary_base = 0;
  RotaryScaling rotary_scaling;

  bool in_block(int64_t block) const {
    if (size == 0) return false;
    if (!layers.empty()) return std::ranges::find(layers, block) != layers.end();
    return full_interval == 0 || (block + 1) % full_interval != 0;
  }
  bool operator==(const SlidingWindow&) const = default;
};

// In the listed layers, position i sees j <= i only if both lie in one block or j is a global token.
struct SparseAttention {
  std::vector<int64_t> layers;
  int64_t block_size = 64;
  int64_t global_tokens = 16;

  bool operator==(const SparseAttention&) const = default;
};

// In every `interval`th block, counting from 1, the MLP is a mixture of experts, except in `dense_layers`.
struct MoeConfig {
  int64_t num_experts = 1;  // 1 is a dense model.
  int64_t top_k = 2;
  double capacity_factor = 0;  // 0 drops no token.
  double aux_loss_weight = 0.01;
  int64_t interval = 1;
  bool normalize_weights = true;  // The chosen experts' weights add up to 1.
  int64_t intermediate_size = 0;  // Of one expert. If it is 0, that of a dense MLP.
  std::vector<int64_t> dense_layers;

  bool in_block(int64_t block) const {
    return num_experts > 1 && (block + 1) % interval == 0 &&
           std::ranges::find(dense_layers, block) == dense_layers.end();
  }
  bool operator==(const MoeConfig&) const = default;
};

// What a frozen base is held in. Auto is the compute precision.
enum class BaseDtype { Auto, Bf16, Nf4 };

// Low-rank adapters. Their keys are those of the section `lora`.
struct LoraConfig {
  int64_t r = 0;  // 0 is off.
  double alpha = 0;
  bool use_rslora = false;
  double dropout = 0;
  // The config's rules fill in its default. GCC 14 frees a nested member twice if its initializer allocates
  // and a later one throws.
  std::vector<std::string> target_modules;
  std::vector<std::string> modules_to_save;
  BaseDtype base_dtype = BaseDtype::Auto;

  bool enabled() const { return r > 0; }
  double scale() const {
    return alpha / (use_rslora ? std::sqrt(static_cast<double>(r)) : static_cast<double>(r));
  }
  bool operator==(const LoraConfig&) const = default;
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
  int64_t padding_id = -1;  // Looking this token up gives its embedding no gradient. -1 is none.

  Positions positions = Positions::Rotary;
  double rotary_pct = 0.25;
  double rotary_base = 10000;
  RotaryScaling rotary_scaling;

  NormKind norm = NormKind::LayerNorm;
  NormPlacement norm_placement = NormPlacement::Pre;
  double norm_eps = 1e-5;
  bool final_norm = true;
  bool norm_unit_offset = false;  // The gain of every norm is 1 + its weight, which starts at 0.
  QkNorm qk_norm = QkNorm::None;

  Activation activation = Activation::Gelu;
  bool parallel_residual = true;
  bool tie_embeddings = false;
  bool scale_embeddings = false;          // Multiply token embeddings by sqrt(hidden_size).
  bool scale_attention = true;            // Divide attention scores by sqrt(head_dim).
  bool scale_attention_by_layer = false;  // Also divide them by the layer's number, from 1.
  int64_t query_pre_attn_scalar = 0;  // If it is above 0, its root divides the scores in place of head_dim's.
  double attention_softcap = 0;       // c, for c tanh(score / c). 0 is off.
  double logit_softcap = 0;           // The same for the logits.
  SlidingWindow sliding_window;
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

  LoraConfig lora;

  int64_t expert_size() const {
    return moe.intermediate_size > 0 ? moe.intermediate_size : intermediate_size;
  }
  int64_t rotary_dims() const { return static_cast<int64_t>(static_cast<double>(head_dim) * rotary_pct); }
  bool operator==(const ModelConfig&) const = default;
};

}  // namespace baton
