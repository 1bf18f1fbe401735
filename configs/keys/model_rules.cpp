#include <algorithm>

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

  std::vector<int64_t>& sparse = m.sparse_attention.layers;
  std::ranges::sort(sparse);
  sparse.erase(std::unique(sparse.begin(), sparse.end()), sparse.end());
}

void refuse_other_shape(const ModelConfig& model, const ModelConfig& base, const SettingTree& tree) {
  Config before{.model = base};
  Config after{.model = model};
  for (const Change& change : changes(before, after)) {
    if (change.effect != Change::Effect::Shape || change.before == "null" ||
        Keys(after).find(change.key)->unmet())
      continue;
    throw InputError(
        "{} is {}, but the model of \"init_from\" has {}. Remove the key: the shape comes from that model.",
        tree.where(change.key), change.after, change.before);
  }
}

void check_attention(const ModelConfig& m, const SettingTree& tree) {
  if (m.num_attention_heads % m.num_kv_heads != 0) {
    throw InputError("{} is {}, which does not divide the {} attention heads. Use {}.",
                     tree.where("model.num_kv_heads"), m.num_kv_heads, m.num_attention_heads,
                     nearest_divisors(m.num_attention_heads, m.num_kv_heads));
  }
  if (!m.sparse_attention.layers.empty() && m.sparse_attention.layers.back() >= m.num_layers) {
    throw InputError("{} lists layer {}. The model's layers are 0 to {}.",
                     tree.where("model.sparse_attention.layers"), m.sparse_attention.layers.back(),
                     m.num_layers - 1);
  }
  if (m.sliding_window > 0 && m.max_positions > m.sliding_window) {
    const bool by_length = m.seq_length > m.sliding_window;
    throw InputError(
        "{} is {}, which is beyond the model's sliding_window, and this version of Baton does not have "
        "sliding-window attention. Use at most {}, or widen the window with \"model.sliding_window.size\".",
        tree.where(by_length ? "model.seq_length" : "model.max_positions"),
        by_length ? m.seq_length : m.max_positions, m.sliding_window);
  }
  if (m.positions != Positions::Rotary) return;
  if (m.rotary_dims() == 0 || m.rotary_dims() % 2 != 0) {
    throw InputError(
        "{} is {}, which gives a rotary width of {} in heads of {}. The width must be even and above 0: "
        "change it, or the head size.",
        tree.where("model.rotary_pct"), m.rotary_pct, m.rotary_dims(), m.head_dim);
  }
  const RotaryScaling& scaling = m.rotary_scaling;
  if (scaling.type == RotaryScaling::Type::Llama3 && scaling.high_freq_factor <= scaling.low_freq_factor) {
    throw InputError("{} is {}. It must be above low_freq_factor, {}.",
                     tree.where("model.rotary_scaling.high_freq_factor"), scaling.high_freq_factor,
                     scaling.low_freq_factor);
  }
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
  // With top_k 1 a normalized weight is always 1, so the router would get no gradient from the loss.
  if (!has_base && tree.find("model.moe.normalize_weights") == nullptr) moe.normalize_weights = moe.top_k > 1;
}

void check_size(const ModelConfig& m, const SettingTree& tree) {
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const double widest =
      real(std::max({m.intermediate_size, m.num_attention_heads * m.head_dim, m.hidden_size}));
  const double block = 7 * widest + 3 * real(m.intermediate_size) * real(m.moe.num_experts - 1);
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
  if (base) refuse_other_shape(m, *base, tree);

  check_size(m, tree);
  check_attention(m, tree);
  settle_experts(m, tree, base.has_value());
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
