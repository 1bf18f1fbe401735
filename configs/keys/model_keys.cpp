#include <mutex>
#include <set>

#include "base/wording.h"
#include "configs/keys/keys.h"
#include "configs/models/family.h"
#include "configs/names.h"

namespace baton {
namespace {

using enum Change::Effect;

constexpr Range kCount{1, 1 << 16};

std::string describe_default_head_dim() {
  std::string text = "hidden_size / heads";
  for (const ModelFamily& family : model_families()) {
    if (family.defaults.head_dim > 0) text += fmt::format("; {}: {}", family.name, family.defaults.head_dim);
  }
  return text;
}

std::string describe_default_intermediate_size() {
  std::string text = fmt::format("{} x hidden_size", MlpRatio().numerator);
  for (const ModelFamily& family : model_families()) {
    const MlpRatio& ratio = family.mlp_ratio;
    if (ratio == MlpRatio()) continue;
    text += fmt::format("; {}: {}", family.name, ratio.numerator);
    text += ratio.denominator > 1 ? fmt::format("/{} x", ratio.denominator) : " x";
    if (ratio.multiple > 1) text += fmt::format(", rounded up to {}", ratio.multiple);
  }
  return text;
}

void add_size_keys(ModelConfig& m, Keys& keys) {
  static const std::string kDefaultHeadDim = describe_default_head_dim();
  static const std::string kDefaultIntermediateSize = describe_default_intermediate_size();

  keys.add("model.type", choice(m.type, model_family_names()), Shape,
           "The set of defaults for the other keys here.");
  keys.add("model.num_layers", &m.num_layers, Shape, "Transformer blocks.")
      .within(kCount)
      .by_default("required");
  keys.add("model.hidden_size", &m.hidden_size, Shape, "Width of the residual stream.")
      .within(kSize)
      .by_default("required");
  keys.add("model.num_attention_heads", &m.num_attention_heads, Shape, "Query heads.")
      .within(kCount)
      .by_default("required");
  keys.add("model.num_kv_heads", &m.num_kv_heads, Shape,
           "Key and value heads; fewer than the query heads is grouped-query attention.")
      .within(kCount)
      .by_default("num_attention_heads");
  keys.add("model.head_dim", &m.head_dim, Shape, "Width of one head.")
      .within(kCount)
      .by_default(kDefaultHeadDim);
  keys.add("model.intermediate_size", &m.intermediate_size, Shape,
           "Width of the MLP. A gated one projects to twice this.")
      .within(kSize)
      .by_default(kDefaultIntermediateSize);
  keys.add("model.seq_length", &m.seq_length, Numerics, "Tokens in a sample.")
      .within(kSize)
      .by_default("required; with init_from, the length it was trained on, or its context up to 1024");
  keys.add("model.max_positions", &m.max_positions, m.positions == Positions::Learned ? Shape : Neutral,
           "The longest context. With learned positions, the rows of their table, so part of the shape.")
      .within(kSize)
      .by_default("seq_length");
  keys.add("model.vocab_size", &m.vocab_size, Shape,
           "Rows of the embedding and the head. It may be larger than that of init_from.")
      .within(kSize)
      .by_default("the tokenizer's");
  keys.add("model.vocab_multiple", &m.vocab_multiple, Neutral,
           "vocab_size is rounded up to a multiple of this.")
      .within(kCount);
  keys.add("model.padding_id", &m.padding_id, Numerics,
           "Looking this token up gives its embedding no gradient, as with torch.nn.Embedding's padding_idx.")
      .within({0, kSize.high});
}

// A key only views its name, so one that is put together here is kept for as long as the program runs.
std::string_view name_in(std::string_view section, std::string_view leaf) {
  static std::mutex mutex;
  static std::set<std::string> names;
  const std::scoped_lock lock(mutex);
  return *names.insert(fmt::format("{}.{}", section, leaf)).first;
}

// The layers with a sliding window can have a scaling of their own, so these keys are in two sections.
void add_rotary_scaling_keys(std::string_view section, RotaryScaling& scaling, const Condition& used,
                             Keys& keys) {
  using enum RotaryScaling::Type;
  const auto is = [&](auto... types) {
    const std::vector<std::string_view> names{kRotaryScalingNames.at(static_cast<size_t>(types))...};
    return Condition{used.holds && ((scaling.type == types) || ...),
                     fmt::format("{}.type is {}", section, listed(names, "or"))};
  };
  keys.add(name_in(section, "type"), choice(scaling.type, kRotaryScalingNames), Shape,
           "How frequencies are slowed for a longer context.")
      .only_if(used);
  keys.add(name_in(section, "factor"), &scaling.factor, Shape,
           "How much they are slowed. In longrope it only gives attention_factor's default.")
      .within(kPositive)
      .only_if(is(Linear, Llama3, Yarn, LongRope));
  keys.add(name_in(section, "low_freq_factor"), &scaling.low_freq_factor, Shape,
           "Frequencies with fewer turns than this in the original context are slowed in full.")
      .within(kPositive)
      .only_if(is(Llama3));
  keys.add(name_in(section, "high_freq_factor"), &scaling.high_freq_factor, Shape,
           "Those with more turns than this are left alone.")
      .within(kPositive)
      .only_if(is(Llama3));
  keys.add(name_in(section, "original_max_positions"), &scaling.original_max_positions, Shape,
           "The original context.")
      .within(kSize)
      .only_if(is(Llama3, Yarn, LongRope));
  keys.add(name_in(section, "beta_slow"), &scaling.beta_slow, Shape,
           "Frequencies with fewer turns than this in the original context are slowed in full.")
      .within(kPositive)
      .only_if(is(Yarn));
  keys.add(name_in(section, "beta_fast"), &scaling.beta_fast, Shape,
           "Those with more turns than this are left alone.")
      .within(kPositive)
      .only_if(is(Yarn));
  keys.add(name_in(section, "truncate"), &scaling.truncate, Shape,
           "The ramp between the two starts and ends at whole channels.")
      .only_if(is(Yarn));
  keys.add(name_in(section, "short_factor"), &scaling.short_factor, Shape,
           "What each frequency is divided by, in a text that fits in the original context.")
      .within(kPositive)
      .by_default("required")
      .only_if(is(LongRope));
  keys.add(name_in(section, "long_factor"), &scaling.long_factor, Shape, "The same in a longer text.")
      .within(kPositive)
      .by_default("required")
      .only_if(is(LongRope));
  keys.add(name_in(section, "attention_factor"), &scaling.attention_factor, Shape,
           "Multiplies the rotated channels of queries and keys.")
      .within(kPositive)
      .by_default("yarn: 1 + ln(factor) / 10; longrope: sqrt(1 + ln(factor) / ln(original_max_positions))")
      .only_if(is(Yarn, LongRope));
}

void add_position_keys(ModelConfig& m, Keys& keys) {
  const Condition rotary{m.positions == Positions::Rotary, "model.positions is rotary"};
  keys.add("model.positions", choice(m.positions, kPositionNames), Shape,
           "How a token learns of its position.");
  keys.add("model.rotary_pct", &m.rotary_pct, Shape,
           "The share of each head that is rotated. It must give an even width.")
      .within({.low = 0, .high = 1, .above_low = true})
      .only_if(rotary);
  keys.add("model.rotary_base", &m.rotary_base, Shape, "Base of the rotary frequencies.")
      .within(kPositive)
      .only_if(rotary);
  add_rotary_scaling_keys("model.rotary_scaling", m.rotary_scaling, rotary, keys);
}

void add_window_keys(ModelConfig& m, Keys& keys) {
  SlidingWindow& window = m.sliding_window;
  const Condition windowed{window.size > 0, "model.sliding_window.size is above 0"};
  const Condition rotary{m.positions == Positions::Rotary, "model.positions is rotary"};
  keys.add("model.sliding_window.size", &window.size, Numerics,
           "A token sees only this many tokens, itself included. 0 is no window.")
      .within({0, 1 << 30});
  keys.add("model.sliding_window.layers", &window.layers, Numerics,
           "The layers, from 0, that have the window.")
      .within({0, kCount.high})
      .by_default("all, but for full_interval")
      .only_if(windowed);
  keys.add("model.sliding_window.full_interval", &window.full_interval, Numerics,
           "One layer in this many has no window: the last of them. 0 gives every layer one.")
      .within({0, kCount.high})
      .only_if(windowed)
      .only_if({window.layers.empty(), "model.sliding_window.layers is left out"});
  keys.add("model.sliding_window.rotary_base", &window.rotary_base, Shape,
           "Above 0, layers with the window use this base and the scaling below, in place of the model's.")
      .within(kNonNegative)
      .only_if(windowed)
      .only_if(rotary);
  add_rotary_scaling_keys("model.sliding_window.rotary_scaling", window.rotary_scaling,
                          {windowed.holds && rotary.holds && window.rotary_base > 0,
                           "model.sliding_window.rotary_base is above 0"},
                          keys);
}

void add_block_keys(ModelConfig& m, Keys& keys) {
  keys.add("model.norm", choice(m.norm, kNormNames), Shape, "The kind of normalisation.");
  keys.add("model.norm_placement", choice(m.norm_placement, kNormPlacementNames), Shape,
           "Norms come before each branch (pre), after each residual sum (post), between a branch and its "
           "sum (after_branch), or on both sides of a branch (sandwich).");
  keys.add("model.norm_eps", &m.norm_eps, Shape, "Added to a norm's variance.").within(kPositive);
  keys.add("model.final_norm", &m.final_norm, Shape, "A norm before the head.");
  keys.add("model.norm_unit_offset", &m.norm_unit_offset, Shape,
           "Every norm's gain is 1 + its weight, which starts at 0.");
  keys.add("model.qk_norm", choice(m.qk_norm, kQkNormNames), Shape,
           "Normalize queries and keys before they are rotated: each head by itself, or all heads together.");
  keys.add("model.activation", choice(m.activation, kActivationNames), Shape,
           "The MLP's activation. gelu is the exact form, and relu2 is ReLU squared; geglu, geglu_tanh and "
           "swiglu are gated.");
  keys.add("model.parallel_residual", &m.parallel_residual, Shape,
           "Attention and MLP read the same input, and their outputs are added.");
  keys.add("model.tie_embeddings", &m.tie_embeddings, Shape, "The head uses the token embedding's weights.");
  keys.add("model.scale_embeddings", &m.scale_embeddings, Shape,
           "Multiply token vectors by sqrt(hidden_size).");
  keys.add("model.scale_attention", &m.scale_attention, Shape, "Divide attention scores by sqrt(head_dim).");
  keys.add("model.scale_attention_by_layer", &m.scale_attention_by_layer, Shape,
           "Also divide them by the layer's number, from 1.");
  keys.add("model.query_pre_attn_scalar", &m.query_pre_attn_scalar, Shape,
           "The number whose root divides the scores.")
      .within(kSize)
      .by_default("head_dim")
      .only_if({m.scale_attention, "model.scale_attention is true"});
  keys.add("model.attention_softcap", &m.attention_softcap, Numerics,
           "With a value c above 0, each attention score x becomes c tanh(x / c).")
      .within(kNonNegative);
  keys.add("model.logit_softcap", &m.logit_softcap, Numerics, "The same for the logits.")
      .within(kNonNegative);

  SparseAttention& sparse = m.sparse_attention;
  const Condition any_sparse{!sparse.layers.empty(), "model.sparse_attention.layers lists a layer"};
  keys.add("model.sparse_attention.layers", &sparse.layers, Shape,
           "Layers, from 0, where a token sees only its own block and the global tokens.")
      .within({0, kCount.high});
  keys.add("model.sparse_attention.block_size", &sparse.block_size, Shape, "Tokens in a block.")
      .within(kSize)
      .only_if(any_sparse);
  keys.add("model.sparse_attention.global_tokens", &sparse.global_tokens, Shape,
           "Leading tokens that every later token sees.")
      .within({0, kSize.high})
      .only_if(any_sparse);

  keys.add("model.qkv_bias", &m.qkv_bias, Shape, "A bias in the query, key and value projection.");
  keys.add("model.attention_output_bias", &m.attention_output_bias, Shape,
           "A bias in attention's output projection.");
  keys.add("model.mlp_bias", &m.mlp_bias, Shape, "Biases in the MLP.");
  keys.add("model.head_bias", &m.head_bias, Shape, "A bias in the head.");

  keys.add("model.hidden_dropout", &m.hidden_dropout, Numerics,
           "Dropout on the outputs of attention and of the MLP.")
      .within(kBelowOne);
  keys.add("model.attention_dropout", &m.attention_dropout, Numerics, "Dropout on attention probabilities.")
      .within(kBelowOne);
  keys.add("model.embedding_dropout", &m.embedding_dropout, Numerics, "Dropout on the embedding's output.")
      .within(kBelowOne)
      .by_default("hidden_dropout");
}

void add_expert_keys(MoeConfig& moe, Keys& keys) {
  const Condition experts{moe.num_experts > 1, "the model has experts"};
  keys.add("model.moe.num_experts", &moe.num_experts, Shape,
           "Above 1, a block's MLP is a mixture of this many experts.")
      .within(kCount);
  keys.add("model.moe.top_k", &moe.top_k, Numerics, "Experts that each token is sent to.")
      .within(kCount)
      .only_if(experts);
  keys.add("model.moe.capacity_factor", &moe.capacity_factor, Numerics,
           "An expert takes at most this many times its even share of a micro-batch's tokens.")
      .within({.low = 0, .high = kCount.high, .above_low = true})
      .by_default("none: no token is dropped")
      .only_if(experts);
  keys.add("model.moe.aux_loss_weight", &moe.aux_loss_weight, Numerics,
           "The weight of the loss that evens out the experts' load.")
      .within(kNonNegative)
      .only_if(experts);
  keys.add("model.moe.interval", &moe.interval, Shape,
           "One block in this many has experts: the last of them.")
      .within(kCount)
      .only_if(experts);
  keys.add("model.moe.dense_layers", &moe.dense_layers, Shape,
           "Layers, from 0, that have a dense MLP whatever the interval.")
      .within({0, kCount.high})
      .only_if(experts);
  keys.add("model.moe.intermediate_size", &moe.intermediate_size, Shape, "Width of one expert.")
      .within(kSize)
      .by_default("model.intermediate_size")
      .only_if(experts);
  keys.add("model.moe.normalize_weights", &moe.normalize_weights, Shape,
           "Scale the weights of a token's experts to add up to 1.")
      .by_default("true if top_k is above 1")
      .only_if(experts);
}

void add_initialisation_keys(ModelConfig& m, Keys& keys) {
  const auto used = [&](InitMethod method) {
    return m.init_method == method || m.output_init_method == method || m.embedding_init_method == method ||
           (!m.tie_embeddings && m.head_init_method == method);
  };
  keys.add(
      "model.init_method", choice(m.init_method, kInitMethodNames), Neutral,
      "How the QKV and up projections start. For width h and L layers the deviation is init_std (normal), "
      "init_std / sqrt(2L) (scaled_normal), sqrt(2 / 5h) (small) or 2 / (L sqrt(h)) (wang); torch is as "
      "torch.nn.Linear. zero suits the projections into the residual stream, and the head.");
  keys.add("model.output_init_method", choice(m.output_init_method, kInitMethodNames), Neutral,
           "The same for the two projections into the residual stream.");
  keys.add("model.embedding_init_method", choice(m.embedding_init_method, kInitMethodNames), Neutral,
           "The same for the embeddings.");
  keys.add("model.head_init_method", choice(m.head_init_method, kInitMethodNames), Neutral,
           "The same for the head.")
      .only_if({!m.tie_embeddings, "model.tie_embeddings is false"});
  keys.add("model.init_std", &m.init_std, Neutral, "The deviation of normal initial values.")
      .within(kPositive)
      .only_if({used(InitMethod::Normal) || used(InitMethod::ScaledNormal),
                "an init method is normal or scaled_normal"});
  keys.add("model.init_range", &m.init_range, Neutral, "The largest magnitude of uniform initial values.")
      .within(kPositive)
      .only_if({used(InitMethod::Uniform), "an init method is uniform"});
}

}  // namespace

void add_model_keys(ModelConfig& model, Keys& keys) {
  add_size_keys(model, keys);
  add_position_keys(model, keys);
  add_window_keys(model, keys);
  add_block_keys(model, keys);
  add_expert_keys(model.moe, keys);
  add_initialisation_keys(model, keys);
}

}  // namespace baton
