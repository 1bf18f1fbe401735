#include <algorithm>
#include <ranges>

#include "base/units.h"
#include "base/wording.h"
#include "configs/keys/keys.h"
#include "configs/keys/rules.h"
#include "configs/models/family.h"

namespace baton {
namespace {

void require_sizes(const ModelConfig& m) {
  std::vector<std::string> missing;
  for (const auto& [name, value] : {std::pair("num_layers", m.num_layers),
                                    {"hidden_size", m.hidden_size},
                                    {"num_attention_heads", m.num_attention_heads},
                                    {"seq_length", m.seq_length}}) {
    if (value == 0) missing.push_back(fmt::format("\"model.{}\"", name));
  }
  if (missing.empty()) return;
  throw InputError(
      "the config gives no {}. Describe the model in a \"model\" section, in this file or another, or name "
      "one with \"init_from\".",
      listed(missing, "or"));
}

// The divisors of `whole` on either side of `near`.
std::string nearest_divisors(int64_t whole, int64_t near) {
  int64_t below = std::min(near, whole);
  while (whole % below != 0) --below;
  int64_t above = near;
  while (above <= whole && whole % above != 0) ++above;
  return above > whole ? fmt::to_string(below) : fmt::format("{} or {}", below, above);
}

int64_t default_intermediate_size(const ModelConfig& m) {
  const MlpRatio& ratio = model_family(m.type).mlp_ratio;
  return round_up_to(m.hidden_size * ratio.numerator / ratio.denominator, ratio.multiple);
}

void derive_sizes(ModelConfig& m, const SettingTree& tree, bool has_base) {
  if (m.head_dim == 0) {
    if (m.hidden_size % m.num_attention_heads != 0) {
      throw InputError("{} is {}, which does not divide hidden_size {}. Use {}, or set \"model.head_dim\".",
                       tree.where("model.num_attention_heads"), m.num_attention_heads, m.hidden_size,
                       nearest_divisors(m.hidden_size, m.num_attention_heads));
    }
    m.head_dim = m.hidden_size / m.num_attention_heads;
  }
  if (m.num_kv_heads == 0) m.num_kv_heads = m.num_attention_heads;
  if (m.intermediate_size == 0) m.intermediate_size = default_intermediate_size(m);
  const bool fixed_table = has_base && m.positions == Positions::Learned;
  if (!tree.stated("model.max_positions") && !fixed_table)
    m.max_positions = std::max(m.max_positions, m.seq_length);
  m.vocab_size = round_up_to(m.vocab_size, m.vocab_multiple);
}

// Sorts a list of layers, and checks that the model has them.
void settle_layers(std::vector<int64_t>& layers, std::string_view key, const ModelConfig& m,
                   const SettingTree& tree) {
  std::ranges::sort(layers);
  layers.erase(std::unique(layers.begin(), layers.end()), layers.end());
  if (layers.empty() || layers.back() < m.num_layers) return;
  throw InputError("{} lists layer {}. The model's layers are 0 to {}.", tree.where(key), layers.back(),
                   m.num_layers - 1);
}

void refuse_other_shape(const ModelConfig& model, const ModelConfig& base, const SettingTree& tree) {
  Config before{.model = base};
  Config after{.model = model};
  for (const Change& change : changes(before, after)) {
    if (change.effect != Change::Effect::Shape || Keys(after).find(change.key)->unmet()) continue;
    // A setting that the base lacks may be added, unless that would change the shapes of its weights.
    if (change.before == "null" && !change.key.starts_with("model.moe.")) continue;
    // An adapter may be added. Its modules are compared by the rules of `lora`.
    if (is_inside(change.key, "lora") && !(base.lora.enabled() && change.key == "lora.r")) continue;
    if (change.key == "model.vocab_size" && model.vocab_size > base.vocab_size) continue;
    throw InputError(
        "{} is {}, but the model of \"init_from\" has {}. Remove the key: the shape comes from that model.",
        tree.where(change.key), change.after, change.before == "null" ? "none" : change.before);
  }
}

void check_rotary_scaling(const RotaryScaling& scaling, const std::string& section, const ModelConfig& m,
                          const SettingTree& tree) {
  using enum RotaryScaling::Type;
  if (scaling.type == Llama3 && scaling.high_freq_factor <= scaling.low_freq_factor) {
    throw InputError("{} is {}. It must be above low_freq_factor, {}.",
                     tree.where(section + ".high_freq_factor"), scaling.high_freq_factor,
                     scaling.low_freq_factor);
  }
  if (scaling.type == Yarn && scaling.beta_fast < scaling.beta_slow) {
    throw InputError("{} is {}. It must be at least beta_slow, {}.", tree.where(section + ".beta_fast"),
                     scaling.beta_fast, scaling.beta_slow);
  }
  if (scaling.type != LongRope) return;
  for (const auto& [name, factors] :
       {std::pair(".short_factor", &scaling.short_factor), {".long_factor", &scaling.long_factor}}) {
    if (std::ssize(*factors) == m.rotary_dims() / 2) continue;
    throw InputError("{} has {}. Give it {}, one for each pair of rotated channels.",
                     tree.where(section + name), plural(std::ssize(*factors), "number"), m.rotary_dims() / 2);
  }
  if (scaling.original_max_positions == 1) {
    throw InputError("{} is 1. Use at least 2.", tree.where(section + ".original_max_positions"));
  }
}

void check_attention(const ModelConfig& m, const SettingTree& tree) {
  if (m.num_attention_heads % m.num_kv_heads != 0) {
    throw InputError("{} is {}, which does not divide the {} attention heads. Use {}.",
                     tree.where("model.num_kv_heads"), m.num_kv_heads, m.num_attention_heads,
                     nearest_divisors(m.num_attention_heads, m.num_kv_heads));
  }
  if (m.positions != Positions::Rotary) return;
  if (m.rotary_dims() == 0 || m.rotary_dims() % 2 != 0) {
    throw InputError(
        "{} is {}, which gives a rotary width of {} in heads of {}. The width must be even and above 0: "
        "change it, or the head size.",
        tree.where("model.rotary_pct"), m.rotary_pct, m.rotary_dims(), m.head_dim);
  }
  check_rotary_scaling(m.rotary_scaling, "model.rotary_scaling", m, tree);
  if (m.sliding_window.size > 0 && m.sliding_window.rotary_base > 0)
    check_rotary_scaling(m.sliding_window.rotary_scaling, "model.sliding_window.rotary_scaling", m, tree);
}

void settle_experts(ModelConfig& m, const SettingTree& tree, bool has_base) {
  MoeConfig& moe = m.moe;
  if (moe.num_experts == 1) return;
  if (moe.top_k > moe.num_experts) {
    throw InputError("{} is {}, but the model has only {} experts. Lower it.", tree.where("model.moe.top_k"),
                     moe.top_k, moe.num_experts);
  }
  if (moe.interval > m.num_layers) {
    throw InputError("{} is {}, so none of the model's blocks would have experts. Use at most {}.",
                     tree.where("model.moe.interval"), moe.interval, m.num_layers);
  }
  const auto has_experts = [&](int64_t block) { return moe.in_block(block); };
  if (std::ranges::none_of(std::views::iota(int64_t{0}, m.num_layers), has_experts)) {
    throw InputError("{} leaves no block with experts. Shorten it, or set \"model.moe.num_experts\" to 1.",
                     tree.where("model.moe.dense_layers"));
  }
  // With top_k 1 a normalized weight is always 1, so the router would get no gradient from the loss.
  if (!has_base && tree.find("model.moe.normalize_weights") == nullptr) moe.normalize_weights = moe.top_k > 1;
}

void check_size(const ModelConfig& m, const SettingTree& tree) {
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const double widest =
      real(std::max({m.intermediate_size, m.num_attention_heads * m.head_dim, m.hidden_size}));
  const double block = 7 * widest + 3 * real(m.expert_size()) * real(m.moe.num_experts - 1);
  const double parameters = real(m.hidden_size) * (block * real(m.num_layers) + 2 * real(m.vocab_size));
  if (widest > kSize.high || m.head_dim > (1 << 16) || parameters > 1e14) {
    throw InputError(
        "{} is {}, which with the other sizes is past Baton's limits: 1e14 parameters, layers {} wide and "
        "heads 65536 wide. Check the model's sizes.",
        tree.where("model.hidden_size"), m.hidden_size, kSize.high);
  }
}

}  // namespace

void apply_model_rules(ModelConfig& m, const SettingTree& tree, const std::optional<ModelConfig>& base) {
  if (base && m.seq_length == 0) m.seq_length = std::min<int64_t>(m.max_positions, 1024);
  if (tree.stated("model.hidden_dropout") && !tree.stated("model.embedding_dropout"))
    m.embedding_dropout = m.hidden_dropout;
  require_sizes(m);
  derive_sizes(m, tree, base.has_value());
  settle_layers(m.sparse_attention.layers, "model.sparse_attention.layers", m, tree);
  settle_layers(m.sliding_window.layers, "model.sliding_window.layers", m, tree);
  settle_layers(m.moe.dense_layers, "model.moe.dense_layers", m, tree);
  if (base) refuse_other_shape(m, *base, tree);

  check_size(m, tree);
  check_attention(m, tree);
  settle_experts(m, tree, base.has_value());
  if (m.vocab_size > 0 && m.padding_id >= m.vocab_size) {
    throw InputError("{} is {}, but the model's ids end at {}.", tree.where("model.padding_id"), m.padding_id,
                     m.vocab_size - 1);
  }
  if (m.seq_length > m.max_positions) {
    throw InputError("{} is {}, but the model has only {} positions. Lower it{}.",
                     tree.where("model.seq_length"), m.seq_length, m.max_positions,
                     base && m.positions == Positions::Learned ? "" : ", or raise \"model.max_positions\"");
  }
  if (m.norm_placement == NormPlacement::Post && m.parallel_residual) {
    throw InputError(
        "{} is post, which needs attention and the MLP in sequence. Set \"model.parallel_residual\" to "
        "false.",
        tree.where("model.norm_placement"));
  }
}

}  // namespace baton
