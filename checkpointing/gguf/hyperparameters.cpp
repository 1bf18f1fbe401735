#include "checkpointing/gguf/hyperparameters.h"

#include "checkpointing/gguf/rotary.h"
#include "checkpointing/gguf/window.h"

namespace baton::gguf {
namespace {

class Keys {
 public:
  Keys(const Architecture& graph, const ModelConfig& model)
      : graph_(graph), model_(model), windowed_(windowed_layers(graph, model)) {
    add_sizes();
    add_block();
    if (model.positions == Positions::Rotary) add_rotary();
    if (std::ranges::count(windowed_, true) > 0) add_window();
    if (has_experts()) add_experts();
  }

  const Metadata& metadata() const { return metadata_; }

 private:
  void add(std::string_view key, Value value) {
    metadata_.emplace_back(fmt::format("{}.{}", graph_.name, key), std::move(value));
  }
  void add_count(std::string_view key, int64_t count) {
    add(key, static_cast<uint32_t>(std::min<int64_t>(count, INT32_MAX)));
  }
  void add_number(std::string_view key, double number) { add(key, static_cast<float>(number)); }

  bool has_experts() const { return leading_dense_layers(model_) < model_.num_layers; }

  void add_sizes() {
    add_count("vocab_size", model_.vocab_size);
    add_count("context_length", model_.max_positions);
    add_count("block_count", std::ssize(windowed_));
    add_count("embedding_length", model_.hidden_size);
    const bool is_of_experts = has_experts() && graph_.experts == Architecture::Experts::Optional;
    add_count("feed_forward_length", is_of_experts ? model_.expert_size() : model_.intermediate_size);
    add_count("attention.head_count", model_.num_attention_heads);
    add_count("attention.head_count_kv", model_.num_kv_heads);
    add_count("attention.key_length", model_.head_dim);
    add_count("attention.value_length", model_.head_dim);
  }

  void add_block() {
    add_number(model_.norm == NormKind::RmsNorm ? "attention.layer_norm_rms_epsilon"
                                                : "attention.layer_norm_epsilon",
               model_.norm_eps);
    if (graph_.optional_parallel_residual) add("use_parallel_residual", model_.parallel_residual);
    if (model_.attention_softcap > 0) add_number("attn_logit_softcapping", model_.attention_softcap);
    if (model_.logit_softcap > 0) add_number("final_logit_softcapping", model_.logit_softcap);
  }

  void add_rotary() {
    using Type = RotaryScaling::Type;
    const RotaryScaling& scaling = model_.rotary_scaling;
    add_count("rope.dimension_count", model_.rotary_dims());
    add_number("rope.freq_base", model_.rotary_base);
    if (scaling.type == Type::None) return;
    if (!needs_rotary_factors(scaling)) {
      add("rope.scaling.type", scaling.type == Type::Yarn ? "yarn" : "linear");
      add_number("rope.scaling.factor", scaling.factor);
    }
    if (scaling.type == Type::LongRope) add("rope.scaling.type", "longrope");
    if (scaling.type == Type::Yarn || scaling.type == Type::LongRope) {
      add_count("rope.scaling.original_context_length", scaling.original_max_positions);
      add_number("rope.scaling.attn_factor", rotary_magnitude(scaling));
    }
  }

  void add_window() {
    const SlidingWindow& window = model_.sliding_window;
    const bool matters = window_matters(model_);
    add_count("attention.sliding_window", matters ? window.size : model_.max_positions);
    add_number("rope.freq_base_swa",
               matters && window.rotary_base > 0 ? window.rotary_base : model_.rotary_base);
    if (graph_.window == Architecture::Window::Periodic) {
      const int64_t period = *window_period(windowed_);
      if (period != graph_.default_period) add_count("attention.sliding_window_pattern", period);
    } else {
      add("attention.sliding_window_pattern", windowed_);
      add_count("expert_feed_forward_length", 0);  // mimo2 requires the key even without experts.
    }
  }

  void add_experts() {
    constexpr int64_t kSoftmax = 1;
    add_count("expert_count", model_.moe.num_experts);
    add_count("expert_used_count", model_.moe.top_k);
    add_count("expert_feed_forward_length", model_.expert_size());
    if (graph_.experts != Architecture::Experts::BesideShared) return;
    add_count("leading_dense_block_count", leading_dense_layers(model_));
    add_count("expert_shared_count", 1);
    add_count("expert_gating_func", kSoftmax);
    add("expert_weights_norm", model_.moe.normalize_weights);
  }

  const Architecture& graph_;
  const ModelConfig& model_;
  std::vector<bool> windowed_;
  Metadata metadata_;
};

}  // namespace

Metadata hyperparameters(const Architecture& graph, const ModelConfig& model) {
  return Keys(graph, model).metadata();
}

}  // namespace baton::gguf
