#include "checkpointing/gguf/tensor_layout.h"

#include <cmath>

#include "checkpointing/gguf/rotary.h"
#include "checkpointing/gguf/window.h"

namespace baton::gguf {
namespace {

// How one of llama.cpp's modules is made from one of Baton's. It covers the weight and any bias.
struct Recipe {
  int64_t first_row = 0;
  int64_t rows = 0;  // 0 is all.
  int64_t interleaved_head = 0;
  double scale = 1;
  int64_t scaled_rows = INT64_MAX;
  bool is_norm = false;
  bool needs_bias = false;
  bool stays_fp32 = false;
};

// What Baton's attention scores are multiplied by, over what llama.cpp's are.
double score_ratio(const Architecture& graph, const ModelConfig& model, int64_t block) {
  const int64_t theirs = std::ssize(windowed_layers(graph, model)) == graph.layers_of_27b
                             ? model.hidden_size / model.num_attention_heads
                             : model.head_dim;
  const int64_t ours = !model.scale_attention            ? 1
                       : model.query_pre_attn_scalar > 0 ? model.query_pre_attn_scalar
                                                         : model.head_dim;
  return std::sqrt(static_cast<double>(theirs) / static_cast<double>(ours)) /
         static_cast<double>(model.scale_attention_by_layer ? block + 1 : 1);
}

// The same for the token embeddings.
double embedding_ratio(const Architecture& graph, const ModelConfig& model) {
  const double root = std::sqrt(static_cast<double>(model.hidden_size));
  return (model.scale_embeddings ? root : 1) / (graph.scales_embeddings ? root : 1);
}

class TensorPlanner {
 public:
  TensorPlanner(const Architecture& graph, const ModelConfig& model, const TensorShapes& shapes,
                TensorType type)
      : graph_(graph), model_(model), shapes_(shapes), type_(type) {
    const double ratio = embedding_ratio(graph, model);
    add("token_embd", "embedding.tokens", {.scale = ratio});
    if (model.tie_embeddings && graph.head == Architecture::Head::Separate)
      add("output", "embedding.tokens", {.scale = ratio});
    add("position_embd", "embedding.positions", {.stays_fp32 = true});
    for (const auto& [name, factors] : rotary_factors(model))
      add_constant(name, {std::ssize(factors)}, factors);

    const int64_t blocks = std::ssize(windowed_layers(graph, model));
    for (int64_t block = 0; block < blocks; ++block) {
      // A block beyond the model's own has the shapes of the first, and is all zeros.
      const bool is_own = block < model.num_layers;
      const size_t first = tensors_.size();
      prefix_ = fmt::format("blk.{}.", block);
      baton_prefix_ = fmt::format("blocks.{}.", is_own ? block : 0);
      add_attention(score_ratio(graph, model, block));
      add_mlp(model.moe.in_block(is_own ? block : 0));
      if (is_own) continue;
      for (PlannedTensor& tensor : std::span(tensors_).subspan(first)) tensor.baton_name.clear();
    }
    prefix_ = baton_prefix_ = "";

    // A tied head has been scaled with the embeddings, which the norm before it undoes.
    add("output_norm", "head.norm", {.scale = model.tie_embeddings ? 1 / ratio : 1, .is_norm = true});
    add("output", "head.output", {});
  }

  const std::vector<PlannedTensor>& tensors() const { return tensors_; }

 private:
  // The ratio of the scores is folded into the last weights that the queries pass before they are rotated.
  void add_attention(double ratio) {
    const int64_t queries = model_.num_attention_heads * model_.head_dim;
    const int64_t keys = model_.num_kv_heads * model_.head_dim;
    const int64_t head = graph_.interleaved_rotary ? model_.head_dim : 0;
    const double scale = model_.qk_norm == QkNorm::None ? ratio : 1;
    const bool bias = graph_.qkv_bias == Architecture::Bias::Required;

    add("attn_norm", "attention.norm", {.is_norm = true});
    if (graph_.fused_qkv) {
      add("attn_qkv", "attention.qkv", {.scale = scale, .scaled_rows = queries, .needs_bias = bias});
    } else {
      add("attn_q", "attention.qkv",
          {.rows = queries, .interleaved_head = head, .scale = scale, .needs_bias = bias});
      add("attn_k", "attention.qkv",
          {.first_row = queries, .rows = keys, .interleaved_head = head, .needs_bias = bias});
      add("attn_v", "attention.qkv", {.first_row = queries + keys, .rows = keys, .needs_bias = bias});
    }
    add("attn_q_norm", "attention.q_norm", {.scale = ratio, .is_norm = true});
    add("attn_k_norm", "attention.k_norm", {.is_norm = true});
    add("attn_output", "attention.out", {.needs_bias = graph_.other_biases == Architecture::Bias::Required});
    add("post_attention_norm", "attention.output_norm", {.is_norm = true});
  }

  void add_mlp(bool has_experts) {
    const std::string module = has_experts ? "mlp.experts." : "mlp.";
    const std::string suffix = has_experts ? "_exps" : "";
    const int64_t inner = has_experts ? model_.expert_size() : model_.intermediate_size;
    const bool bias = graph_.other_biases == Architecture::Bias::Required;

    add(graph_.mlp_norm_name, "mlp.norm", {.is_norm = true});
    add("ffn_gate_inp", "mlp.router", {.stays_fp32 = true});
    if (is_gated(model_.activation) && !graph_.fused_gate) {
      add("ffn_gate" + suffix, module + "up", {.rows = inner});
      add("ffn_up" + suffix, module + "up", {.first_row = inner, .rows = inner});
    } else {
      add("ffn_up" + suffix, module + "up", {.needs_bias = bias});
    }
    add("ffn_down" + suffix, module + "down", {.needs_bias = bias});
    add("post_ffw_norm", "mlp.output_norm", {.is_norm = true});

    if (!has_experts || graph_.experts != Architecture::Experts::BesideShared) return;
    add_constant("exp_probs_b.bias", {model_.moe.num_experts});
    add_constant("ffn_gate_shexp.weight", {inner, model_.hidden_size});
    add_constant("ffn_up_shexp.weight", {inner, model_.hidden_size});
    add_constant("ffn_down_shexp.weight", {model_.hidden_size, inner});
  }

  // Adds nothing for a module that the model does not have.
  void add(std::string_view name, std::string_view baton_name, const Recipe& recipe) {
    for (const std::string_view kind : {"weight", "bias"}) {
      const std::string full_name = fmt::format("{}.{}", name, kind);
      const auto source = shapes_.find(fmt::format("{}{}.{}", baton_prefix_, baton_name, kind));
      if (source == shapes_.end()) {
        if (kind == "bias" && recipe.needs_bias) add_constant(full_name, {tensors_.back().rows});
        return;
      }
      TensorShape shape = source->second;
      int64_t& rows = shape[shape.size() == 3 ? 1 : 0];
      const int64_t source_rows = rows;
      if (recipe.rows > 0) rows = recipe.rows;

      PlannedTensor& tensor = append(full_name, shape, recipe.stays_fp32);
      tensor.baton_name = source->first;
      tensor.rows = rows;
      tensor.first_row = recipe.first_row;
      tensor.source_rows = source_rows;
      tensor.interleaved_head = recipe.interleaved_head;
      tensor.offset = recipe.is_norm && kind == "weight" && model_.norm_unit_offset ? 1 : 0;
      tensor.scale = static_cast<float>(recipe.scale);
      tensor.scaled_rows = recipe.scaled_rows;
    }
  }

  void add_constant(std::string_view name, const TensorShape& shape, std::vector<float> constants = {}) {
    PlannedTensor& tensor = append(name, shape, /*stays_fp32=*/false);
    tensor.rows = tensor.source_rows = shape.front();
    tensor.constants = std::move(constants);
  }

  PlannedTensor& append(std::string_view name, const TensorShape& shape, bool stays_fp32) {
    PlannedTensor& tensor = tensors_.emplace_back();
    tensor.name = prefix_ + std::string(name);
    tensor.shape = shape;
    if (shape.size() == 1) return tensor;
    tensor.width = shape.back();
    if (!stays_fp32) tensor.type = type_;
    if (tensor.type == TensorType::Q8 && tensor.width % kQ8BlockElements != 0) tensor.type = TensorType::F16;
    return tensor;
  }

  const Architecture& graph_;
  const ModelConfig& model_;
  const TensorShapes& shapes_;
  TensorType type_;
  std::string prefix_;
  std::string baton_prefix_;
  std::vector<PlannedTensor> tensors_;
};

}  // namespace

void PlannedTensor::append_row(int64_t row, std::span<const float> source, std::vector<float>& values) const {
  if (source.empty()) return values.resize(values.size() + width);
  const int64_t expert = row / rows;
  int64_t from = row % rows;
  if (interleaved_head > 0) {
    const int64_t channel = from % interleaved_head;
    from += channel / 2 + channel % 2 * (interleaved_head / 2) - channel;
  }
  const auto elements = source.subspan((expert * source_rows + first_row + from) * width, width);
  values.insert(values.end(), elements.begin(), elements.end());
  const float factor = from < scaled_rows ? scale : 1;
  if (offset == 0 && factor == 1) return;
  for (float& value : std::span(values).last(width)) value = (value + offset) * factor;
}

std::vector<PlannedTensor> plan_tensors(const Architecture& graph, const ModelConfig& model,
                                        const TensorShapes& shapes, TensorType type) {
  return TensorPlanner(graph, model, shapes, type).tensors();
}

}  // namespace baton::gguf
