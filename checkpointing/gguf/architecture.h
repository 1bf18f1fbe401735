#pragma once

// llama.cpp has a hand-written graph for each architecture, and a GGUF file sets only some of its numbers.
// This file says what those graphs compute, as of build 9222, and finds one that computes a given model.

#include <baton/model_config.h>

#include <cstdint>
#include <string_view>

namespace baton::gguf {

// The defaults are Llama's maths with no option.
struct Architecture {
  enum class Bias { Never, Optional, Required };  // A required bias that the model lacks is written as zeros.
  enum class Head { TiedOrNot, Separate, Tied };  // A tied head that must be separate is written twice.
  enum class RotaryFactors { None, LongRope, Any };  // Tensors with a divisor for each frequency.
  enum class Softcaps { None, OptionalOnLogits, Both };
  enum class Window {
    None,
    Periodic,  // In all layers but every nth.
    ByLayer,
  };
  enum class Experts {
    None,
    Optional,  // Here and under Required, in every layer, with weights that add up to 1.
    Required,
    BesideShared,  // After any number of dense layers, with either kind of weights, and with a shared expert.
  };

  std::string_view name;    // The value of `general.architecture`.
  std::string_view family;  // The `model.type` that it is made for. Empty if Baton has none.

  Positions positions = Positions::Rotary;
  bool partial_rotary = false;
  bool interleaved_rotary = false;  // It turns channels 2i and 2i + 1 together, and Baton i and i + n / 2.
  RotaryFactors rotary_factors = RotaryFactors::None;

  NormKind norm = NormKind::RmsNorm;
  NormPlacement norm_placement = NormPlacement::Pre;
  QkNorm qk_norm = QkNorm::None;
  std::string_view mlp_norm_name = "ffn_norm";
  Activation activation = Activation::Swiglu;
  bool optional_parallel_residual = false;

  bool any_head_dim = true;  // Otherwise the heads together are as wide as the residual stream.
  bool fused_qkv = false;
  bool fused_gate = false;
  Bias qkv_bias = Bias::Never;
  Bias other_biases = Bias::Never;  // Of the attention's output and of a dense MLP.
  Head head = Head::TiedOrNot;

  bool scales_embeddings = false;
  int64_t layers_of_27b = 0;  // With this many, scores are divided by sqrt(hidden_size / heads).
  Softcaps softcaps = Softcaps::None;
  Window window = Window::None;
  int64_t default_period = 0;
  bool requires_window = false;       // A model without one gets one as wide as its context.
  bool scales_window_rotary = false;  // Rotary scaling also applies in the layers with a window.
  Experts experts = Experts::None;
};

// The architecture of the model's own family if that computes what the model does, or else the first that
// does. If none does, throws InputError, naming the settings that would have to change.
const Architecture& choose_architecture(const ModelConfig& model);

// `num_layers` for a model without experts.
int64_t leading_dense_layers(const ModelConfig& model);

}  // namespace baton::gguf
