#include "checkpointing/gguf/architecture.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/wording.h"
#include "checkpointing/gguf/rotary.h"
#include "checkpointing/gguf/window.h"
#include "configs/names.h"

namespace baton::gguf {
namespace {

using Bias = Architecture::Bias;
using Experts = Architecture::Experts;
using Head = Architecture::Head;
using RotaryFactors = Architecture::RotaryFactors;
using Softcaps = Architecture::Softcaps;
using Window = Architecture::Window;

constexpr int64_t kMostLayersOrExperts = 512;

constexpr Architecture kArchitectures[] = {
    {.name = "llama",
     .family = "llama",
     .interleaved_rotary = true,
     .rotary_factors = RotaryFactors::Any,
     .qkv_bias = Bias::Optional,
     .other_biases = Bias::Optional,
     .experts = Experts::Optional},
    {.name = "gpt2",
     .family = "gpt2",
     .positions = Positions::Learned,
     .norm = NormKind::LayerNorm,
     .activation = Activation::GeluTanh,
     .any_head_dim = false,
     .fused_qkv = true,
     .qkv_bias = Bias::Required,
     .other_biases = Bias::Required},
    {.name = "gptneox",
     .family = "gpt_neox",
     .partial_rotary = true,
     .norm = NormKind::LayerNorm,
     .activation = Activation::GeluTanh,
     .optional_parallel_residual = true,
     .any_head_dim = false,
     .fused_qkv = true,
     .qkv_bias = Bias::Required,
     .other_biases = Bias::Required,
     .head = Head::Separate},
    {.name = "qwen2", .family = "qwen2", .any_head_dim = false, .qkv_bias = Bias::Required},
    {.name = "qwen3", .family = "qwen3", .qk_norm = QkNorm::Head},
    {.name = "qwen3moe", .family = "qwen3_moe", .qk_norm = QkNorm::Head, .experts = Experts::Required},
    {.name = "gemma2",
     .family = "gemma2",
     .norm_placement = NormPlacement::Sandwich,
     .activation = Activation::GegluTanh,
     .head = Head::Tied,
     .scales_embeddings = true,
     .layers_of_27b = 46,
     .softcaps = Softcaps::Both,
     .window = Window::Periodic,
     .default_period = 2,
     .requires_window = true,
     .scales_window_rotary = true},
    {.name = "gemma3",
     .family = "gemma3_text",
     .norm_placement = NormPlacement::Sandwich,
     .qk_norm = QkNorm::Head,
     .activation = Activation::GegluTanh,
     .scales_embeddings = true,
     .layers_of_27b = 62,
     .softcaps = Softcaps::OptionalOnLogits,
     .window = Window::Periodic,
     .default_period = 6},
    {.name = "phi3",
     .family = "phi3",
     .partial_rotary = true,
     .rotary_factors = RotaryFactors::LongRope,
     .any_head_dim = false,
     .fused_qkv = true,
     .fused_gate = true},
    {.name = "olmo2",
     .family = "olmo2",
     .norm_placement = NormPlacement::AfterBranch,
     .qk_norm = QkNorm::Full,
     .any_head_dim = false,
     .head = Head::Separate},

    // llama.cpp ignores the window of Mistral and Phi-3. Without its experts, MiMo-V2 is Llama with a window.
    {.name = "mimo2", .partial_rotary = true, .head = Head::Separate, .window = Window::ByLayer},

    // llama.cpp's Qwen3 always normalizes its experts' weights, and has no dense layer among them. With a
    // shared expert of zeros, GLM-4.5 is Qwen3 with those two options.
    {.name = "glm4moe",
     .partial_rotary = true,
     .qk_norm = QkNorm::Head,
     .mlp_norm_name = "post_attention_norm",
     .qkv_bias = Bias::Optional,
     .experts = Experts::BesideShared},
};

// llama.cpp has only the tanh form of GELU, and runs the models that were trained with the exact one on that.
Activation with_tanh_gelu(Activation activation) {
  if (activation == Activation::Gelu) return Activation::GeluTanh;
  return activation == Activation::Geglu ? Activation::GegluTanh : activation;
}

// The settings that a model would need for an architecture to compute it, as a Baton config spells them. What
// can be folded into the weights is not among them: scales of scores and of embeddings, and gains of 1 + w.
class Needs {
 public:
  Needs(const Architecture& graph, const ModelConfig& model) : graph_(graph), model_(model) {
    check_block();
    check_attention();
    check_positions();
    check_window();
    check_experts();
  }

  const std::vector<std::string>& settings() const { return settings_; }

 private:
  void require(bool holds, std::string_view setting) {
    if (!holds) settings_.push_back(fmt::format("model.{}", setting));
  }

  template <typename Choice>
  void require_choice(std::string_view key, Choice ours, Choice theirs,
                      std::span<const std::string_view> names) {
    require(ours == theirs, fmt::format("{} \"{}\"", key, names[static_cast<size_t>(theirs)]));
  }

  void check_block() {
    require(model_.num_layers < kMostLayersOrExperts,
            fmt::format("num_layers below {}", kMostLayersOrExperts));
    require_choice("norm", model_.norm, graph_.norm, kNormNames);
    require_choice("norm_placement", model_.norm_placement, graph_.norm_placement, kNormPlacementNames);
    require_choice("activation", with_tanh_gelu(model_.activation), graph_.activation, kActivationNames);
    require(!model_.parallel_residual || graph_.optional_parallel_residual, "parallel_residual false");
    require(!model_.mlp_bias || (graph_.other_biases != Bias::Never && !has_experts()), "mlp_bias false");
    require(model_.final_norm, "final_norm true");
    require(!model_.head_bias, "head_bias false");
    require(model_.tie_embeddings || graph_.head != Head::Tied, "tie_embeddings true");
    require(model_.logit_softcap == 0 || graph_.softcaps != Softcaps::None, "logit_softcap 0");
    require(model_.logit_softcap > 0 || graph_.softcaps != Softcaps::Both, "logit_softcap above 0");
  }

  void check_attention() {
    require(graph_.any_head_dim || model_.num_attention_heads * model_.head_dim == model_.hidden_size,
            "head_dim equal to hidden_size / num_attention_heads");
    require_choice("qk_norm", model_.qk_norm, graph_.qk_norm, kQkNormNames);
    require(!model_.qkv_bias || graph_.qkv_bias != Bias::Never, "qkv_bias false");
    require(!model_.attention_output_bias || graph_.other_biases != Bias::Never,
            "attention_output_bias false");
    const bool caps = graph_.softcaps == Softcaps::Both;
    require((model_.attention_softcap > 0) == caps,
            caps ? "attention_softcap above 0" : "attention_softcap 0");
    require(model_.sparse_attention.layers.empty(), "sparse_attention.layers []");
  }

  void check_positions() {
    require_choice("positions", model_.positions, graph_.positions, kPositionNames);
    if (model_.positions != Positions::Rotary || graph_.positions != Positions::Rotary) return;
    require(model_.rotary_dims() == model_.head_dim || graph_.partial_rotary, "rotary_pct 1");

    const RotaryScaling& scaling = model_.rotary_scaling;
    if (!needs_rotary_factors(scaling) || graph_.rotary_factors == RotaryFactors::Any) return;
    if (scaling.type == RotaryScaling::Type::Yarn) {
      require(false,
              "rotary_scaling with beta_fast 32, beta_slow 1, truncate true and a factor of 1 or more");
    } else {
      require(
          scaling.type == RotaryScaling::Type::LongRope && graph_.rotary_factors == RotaryFactors::LongRope,
          "rotary_scaling.type \"none\", \"linear\" or \"yarn\"");
    }
  }

  void check_window() {
    if (!window_matters(model_))
      return require(graph_.window != Window::ByLayer, "sliding_window.size above 0");
    const SlidingWindow& window = model_.sliding_window;
    if (graph_.window == Window::None) {
      require(window.size >= model_.max_positions,
              fmt::format("sliding_window.size 0, or a model.max_positions of at most {}", window.size));
      require(window.rotary_base == 0, "sliding_window.rotary_base 0");
      return;
    }
    require(graph_.window == Window::ByLayer || window_period(windowed_layers(graph_, model_)),
            "sliding_window.layers that are all layers, or all but every nth");
    const RotaryScaling& scaling = window.rotary_base > 0 ? window.rotary_scaling : model_.rotary_scaling;
    if (graph_.scales_window_rotary) {
      require(scaling == model_.rotary_scaling,
              "sliding_window.rotary_scaling equal to model.rotary_scaling");
    } else {
      require(scaling.type == RotaryScaling::Type::None,
              "rotary_scaling.type \"none\" in the layers with a sliding window");
      require(rotary_magnitude(model_.rotary_scaling) == 1, "rotary_scaling.attention_factor 0");
    }
  }

  void check_experts() {
    if (!has_experts()) {
      return require(graph_.experts == Experts::None || graph_.experts == Experts::Optional,
                     "moe.num_experts above 1");
    }
    if (graph_.experts == Experts::None) return require(false, "moe.num_experts 1");
    require(model_.moe.num_experts <= kMostLayersOrExperts,
            fmt::format("moe.num_experts of at most {}", kMostLayersOrExperts));
    const bool has_options = graph_.experts == Experts::BesideShared;
    require(model_.moe.normalize_weights || has_options, "moe.normalize_weights true");
    const auto layers = std::views::iota(has_options ? leading_dense_layers(model_) : 0, model_.num_layers);
    require(std::ranges::all_of(layers, [&](int64_t block) { return model_.moe.in_block(block); }),
            has_options ? "moe.interval 1, and model.moe.dense_layers only at the start"
                        : "moe.interval 1, and model.moe.dense_layers []");
  }

  bool has_experts() const { return leading_dense_layers(model_) < model_.num_layers; }

  const Architecture& graph_;
  const ModelConfig& model_;
  std::vector<std::string> settings_;
};

}  // namespace

const Architecture& choose_architecture(const ModelConfig& model) {
  const Architecture& nearest = *std::ranges::min_element(kArchitectures, {}, [&](const Architecture& graph) {
    return std::pair(Needs(graph, model).settings().size(), graph.family != model.type);
  });
  const Needs needs(nearest, model);
  if (needs.settings().empty()) return nearest;
  throw InputError(
      "cannot export as GGUF: llama.cpp has no architecture with this model's maths. The nearest, {}, would "
      "need {}. `baton eval` and `baton generate` read the model as it is.",
      nearest.name, listed(needs.settings(), "and"));
}

int64_t leading_dense_layers(const ModelConfig& model) {
  int64_t block = 0;
  while (block < model.num_layers && !model.moe.in_block(block)) ++block;
  return block;
}

}  // namespace baton::gguf
