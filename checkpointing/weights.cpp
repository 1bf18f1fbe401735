#include "checkpointing/weights.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

namespace baton {

TensorShapes weight_shapes(const ModelConfig& model) {
  const int64_t hidden = model.hidden_size;
  const int64_t queries = model.num_attention_heads * model.head_dim;
  const int64_t keys = model.num_kv_heads * model.head_dim;
  const int64_t inner = model.intermediate_size;
  const int64_t projected = is_gated(model.activation) ? 2 * inner : inner;
  const int64_t experts = model.moe.num_experts;

  TensorShapes shapes;
  const auto add = [&](const std::string& name, const TensorShape& weight, bool bias) {
    shapes[name + ".weight"] = weight;
    if (bias) shapes[name + ".bias"] = {weight.begin(), weight.end() - (weight.size() > 1 ? 1 : 0)};
  };
  const auto add_norm = [&](const std::string& name) {
    add(name, {hidden}, model.norm == NormKind::LayerNorm);
  };

  add("embedding.tokens", {model.vocab_size, hidden}, false);
  if (model.positions == Positions::Learned) add("embedding.positions", {model.max_positions, hidden}, false);
  for (int64_t layer = 0; layer < model.num_layers; ++layer) {
    const std::string block = fmt::format("blocks.{}.", layer);
    add_norm(block + "attention.norm");
    add(block + "attention.qkv", {queries + 2 * keys, hidden}, model.qkv_bias);
    add(block + "attention.out", {hidden, queries}, model.attention_output_bias);
    add_norm(block + "mlp.norm");
    if (model.moe.in_block(layer)) {
      add(block + "mlp.router", {experts, hidden}, false);
      add(block + "mlp.experts.up", {experts, projected, hidden}, model.mlp_bias);
      add(block + "mlp.experts.down", {experts, hidden, inner}, model.mlp_bias);
    } else {
      add(block + "mlp.up", {projected, hidden}, model.mlp_bias);
      add(block + "mlp.down", {hidden, inner}, model.mlp_bias);
    }
  }
  if (model.final_norm) add_norm("head.norm");
  if (!model.tie_embeddings) shapes["head.output.weight"] = {model.vocab_size, hidden};
  if (model.head_bias) shapes["head.output.bias"] = {model.vocab_size};
  return shapes;
}

void check_shapes(const TensorShapes& found, const TensorShapes& expected,
                  const std::filesystem::path& folder) {
  std::vector<std::string> missing;
  std::vector<std::string> unexpected;
  std::vector<std::string> misshapen;
  for (const auto& [name, shape] : expected) {
    if (const auto stored = found.find(name); stored == found.end()) {
      missing.push_back(name);
    } else if (stored->second != shape) {
      misshapen.push_back(fmt::format("{} is {} and not {}", name, stored->second, shape));
    }
  }
  for (const auto& [name, shape] : found) {
    if (!expected.contains(name)) unexpected.push_back(fmt::format("{:.200?}", name));
  }

  std::string faults;
  const auto report = [&](std::string_view kind, std::span<const std::string> items) {
    if (items.empty()) return;
    const size_t shown = std::min<size_t>(items.size(), 4);
    faults += fmt::format(" {}: {}{}.", kind, fmt::join(items.first(shown), ", "),
                          shown < items.size() ? fmt::format(" and {} more", items.size() - shown) : "");
  };
  report("Missing", missing);
  report("Unexpected", unexpected);
  report("Of another shape", misshapen);
  if (!faults.empty()) {
    throw InputError("the weights in {} are not those that its config describes.{}", folder.string(), faults);
  }
}

}  // namespace baton
