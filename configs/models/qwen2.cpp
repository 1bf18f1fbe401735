// Qwen2 and Qwen2.5 (Yang et al., 2024) are Llama with a bias on the queries, keys and values. The upper
// layers can have a sliding window, which the published models leave off.

#include "configs/models/families.h"

namespace baton::families {
namespace {

ModelConfig architecture(ModelConfig model) {
  model.qkv_bias = true;
  return model;
}

void read_other_keys(const HfConfigReader& config, ModelConfig& model) {
  SlidingWindow& window = model.sliding_window;
  bool has_window = false;
  config.read("use_sliding_window", has_window);
  if (!has_window) window.size = 0;
  if (window.size == 0 || config.has("layer_types")) return;

  int64_t full_layers = 28;
  config.read("max_window_layers", full_layers, 0);
  for (int64_t layer = full_layers; layer < model.num_layers; ++layer) window.layers.push_back(layer);
  if (window.layers.empty()) window.size = 0;
}

// `max_window_layers` is for the releases of transformers that do not read `layer_types`.
std::vector<HfSetting> write_other_keys(const ModelConfig& model) {
  int64_t full_layers = 0;
  while (full_layers < model.num_layers && !model.sliding_window.in_block(full_layers)) ++full_layers;
  return {{"use_sliding_window", model.sliding_window.size > 0}, {"max_window_layers", full_layers}};
}

HfArchitecture in_transformers(HfArchitecture hf) {
  hf.class_name = "Qwen2ForCausalLM";
  hf.defaults = architecture(hf.defaults);
  hf.defaults.num_kv_heads = 32;
  hf.defaults.intermediate_size = 22016;
  hf.defaults.max_positions = 32768;
  hf.defaults.vocab_size = 151936;
  hf.defaults.sliding_window.size = 4096;

  hf.remove_key("attention_bias");
  hf.remove_key("mlp_bias");
  hf.keys.push_back(nullable_key("sliding_window", &SlidingWindow::size));
  hf.layer_types = HfArchitecture::LayerTypes::Always;
  hf.heads_divide_hidden_size = false;
  hf.has_padding_id = true;
  hf.read_other_keys = read_other_keys;
  hf.write_other_keys = write_other_keys;
  return hf;
}

}  // namespace

ModelFamily qwen2() {
  const ModelFamily parent = llama();
  return {.name = "qwen2",
          .defaults = architecture(parent.defaults),
          .mlp_ratio = parent.mlp_ratio,
          .transformers = in_transformers(*parent.transformers)};
}

}  // namespace baton::families
