#include "base/wording.h"
#include "configs/dialects/neox.h"
#include "configs/keys/field.h"
#include "configs/keys/rules.h"
#include "configs/reading/document.h"

namespace baton {
namespace {

constexpr std::string_view kInitMethods =
    "normal scaled_normal small_init=small wang_init=wang orthogonal= scaled_orthogonal= xavier_uniform= "
    "xavier_normal= single_residual_scaled_normal=";

void translate_word(SettingTree& tree, std::string_view from, std::string_view words,
                    std::string_view to_keys) {
  const auto setting = tree.take(from);
  if (!setting) return;
  for (const std::string_view key : split_at(to_keys, ' '))
    tree.set(*setting, key, json_string(neox_word(*setting, words)));
}

bool is(const SettingTree& tree, std::string_view key, std::string_view word) {
  const Setting* setting = tree.find(key);
  return setting != nullptr && lower_case(setting->json) == json_string(word);
}

bool is_gated(const SettingTree& tree) {
  return is(tree, "model.activation", "geglu") || is(tree, "model.activation", "swiglu");
}

void translate_block(SettingTree& tree) {
  translate_word(tree, "pos_emb", "learned rotary sinusoidal none alibi= rpe=", "model.positions");
  translate_word(
      tree, "norm",
      "layernorm rmsnorm te_layernorm=layernorm te_rmsnorm=rmsnorm non_parametric_layernorm= scalenorm=",
      "model.norm");
  translate_word(
      tree, "activation",
      "gelu relu geglu swiglu softsign= swish= mish= silu= reglu= bilinear= glu=", "model.activation");
  translate_word(tree, "init_method", kInitMethods,
                 "model.init_method model.embedding_init_method model.head_init_method");
  translate_word(tree, "output_layer_init_method", kInitMethods, "model.output_init_method");

  const bool rms = is(tree, "model.norm", "rmsnorm");
  tree.rename(rms ? "rms_norm_epsilon" : "layernorm_epsilon", "model.norm_eps");
  if (const auto other = tree.take(rms ? "layernorm_epsilon" : "rms_norm_epsilon"))
    tree.notices.no_effect(*other, "with this kind of norm");
  if (const auto untied = tree.take("no_weight_tying"))
    tree.set(*untied, "model.tie_embeddings", value_of<bool>(*untied) ? "false" : "true");
  if (const auto bias = tree.take("use_bias_in_attn_linear")) {
    for (const char* key : {"model.qkv_bias", "model.attention_output_bias"})
      tree.set(*bias, key, bias->json);
  }
  if (const auto fusion = tree.take("bias_gelu_fusion"); fusion && value_of<bool>(*fusion)) {
    const Setting* activation = tree.find("model.activation");
    if (activation == nullptr ||
        (activation->spelling == "activation" && is(tree, "model.activation", "gelu"))) {
      tree.take("model.activation");
      tree.set(*fusion, "model.activation", R"("gelu_tanh")");
    } else if (!is(tree, "model.activation", "gelu_tanh")) {
      tree.notices.no_effect(*fusion, "with this activation");
    }
  }
  if (const auto kinds = tree.take("attention_config")) {
    const std::vector<std::string_view> pieces = split_at(kinds->json, '"');
    if (!kinds->json.starts_with('[')) throw kinds->must_be(R"(a list like [[["global"], 12]])");
    for (size_t i = 1; i < pieces.size(); i += 2) {
      if (pieces[i] != "global" && pieces[i] != "flash")
        throw missing_feature(*kinds, excerpt(pieces[i]) + " layers", "Use global");
    }
  }
}

void translate_mlp_width(SettingTree& tree, const DialectFiles& files) {
  const auto size = tree.take("intermediate_size");
  const auto factor = tree.take("expansion_factor");
  const auto multiple = tree.take("mlp_multiple_of");
  const std::optional<Setting>& source = size ? size : factor ? factor : multiple;
  const Setting* hidden = tree.find("model.hidden_size");
  if (size && factor) tree.notices.no_effect(*factor, "because intermediate_size is given");
  if (!size && hidden == nullptr) {
    if (source) throw InputError("{} needs \"hidden_size\". Give that too.", source->where());
    return;
  }

  const double expansion = factor ? value_of<double>(*factor, {1e-3, 1e3}) : 4;
  int64_t width =
      size ? value_of<int64_t>(*size, kSize)
           : static_cast<int64_t>(expansion * static_cast<double>(value_of<int64_t>(*hidden, kSize)));
  if (is_gated(tree)) width = width * 2 / 3 / 2;
  const std::string json =
      fmt::to_string(round_up_to(width, multiple ? value_of<int64_t>(*multiple, kSize) : 1));
  if (source) {
    tree.set(*source, "model.intermediate_size", json);
  } else if (files.define_model(tree)) {
    tree.imply(files.last(), "model.intermediate_size", json);
  }
}

// GPT-NeoX builds its experts apart from its dense MLP: never gated, without biases, and with another width.
void translate_expert_shape(SettingTree& tree, const DialectFiles& files) {
  const Setting* activation = tree.find("model.activation");
  if (is_gated(tree) && activation->spelling != activation->key) {
    throw missing_feature(*activation, "GPT-NeoX's experts under it, which leave out the gate",
                          "Use gelu or relu, or set \"model.activation\" for gated experts");
  }
  for (const Setting& unused : tree.take_if([](const Setting& setting) {
         return setting.key == "expansion_factor" || setting.key == "mlp_multiple_of" ||
                (setting.key == "model.mlp_bias" && setting.spelling != setting.key);
       })) {
    if (unused.json != "false" && unused.json != "null")
      tree.notices.no_effect(unused, "on GPT-NeoX's experts");
  }
  tree.imply(files.last(), "model.mlp_bias", "false");
  tree.rename("intermediate_size", "model.intermediate_size");
  if (const Setting* hidden = tree.find("model.hidden_size")) {
    tree.imply(files.last(), "model.intermediate_size",
               fmt::to_string(round_up_to(4 * value_of<int64_t>(*hidden, kSize), 256)));
  }
}

void translate_padding(SettingTree& tree, const DialectFiles& files) {
  const Setting* parallel = tree.find("model_parallel_size");
  const int64_t ways = parallel != nullptr ? value_of<int64_t>(*parallel, {1, 512}) : 1;
  tree.rename("model_parallel_size", "tensor_parallel.size");
  if (const auto multiple = tree.take("make_vocab_size_divisible_by")) {
    tree.set(*multiple, "model.vocab_multiple", fmt::to_string(value_of<int64_t>(*multiple, kSize) * ways));
  } else if (files.define_model(tree) && !tree.stated("model.vocab_size")) {
    tree.imply(files.last(), "model.vocab_multiple", fmt::to_string(128 * ways));
  }
}

void imply_defaults(SettingTree& tree, const Setting& file) {
  const auto imply = [&](std::string_view key, std::string_view json) { tree.imply(file, key, json); };
  imply("model.positions", R"("learned")");
  imply("model.rotary_pct", "1");
  imply("model.tie_embeddings", "true");
  imply("model.parallel_residual", "false");
  imply("model.output_init_method", R"("scaled_normal")");
  for (const char* key : {"model.init_method", "model.embedding_init_method", "model.head_init_method"})
    imply(key, R"("normal")");
  if (is(tree, "model.norm", "rmsnorm")) imply("model.norm_eps", "1e-08");
}

}  // namespace

void translate_neox_model(SettingTree& tree, const DialectFiles& files) {
  translate_block(tree);
  if (has_neox_experts(tree, files)) {
    translate_expert_shape(tree, files);
  } else {
    translate_mlp_width(tree, files);
  }
  translate_padding(tree, files);
  if (files.define_model(tree)) imply_defaults(tree, files.last());
}

}  // namespace baton
