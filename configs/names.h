#pragma once

// The words that a config uses for its choices.

#include <baton/config.h>

#include <array>
#include <span>
#include <string_view>

namespace baton {

std::string_view name_of(Precision value);
std::string_view name_of(BaseDtype value);
std::string_view name_of(ScheduleKind value);
std::string_view name_of(PartitionMethod value);
std::string_view name_of(Recompute value);
std::string_view name_of(OptimizerType value);
std::string_view name_of(SchedulerType value);
std::string_view name_of(KernelChoice value);

template <typename... Words>
constexpr auto words(Words... list) {
  return std::array{std::string_view(list)...};
}

// Each is in the order of its enum.
inline constexpr auto kPrecisionNames = words("fp32", "bf16", "fp16", "auto");
inline constexpr auto kScheduleNames =
    words("1f1b", "gpipe", "interleaved", "zero_bubble", "zero_bubble_v", "auto");
inline constexpr auto kPartitionNames =
    words("cost", "uniform", "parameters", "memory", "profile", "weighted", "listed");
inline constexpr auto kPartitionWords = std::span(kPartitionNames).first<5>();  // The others need numbers.
inline constexpr auto kRecomputeNames = words("never", "always", "except_last");
inline constexpr auto kFreezeRuleNames = words("schedule", "gradient_norm");
inline constexpr auto kPackingNames = words("auto", "stream", "whole", "none");
inline constexpr auto kOverlongNames = words("error", "truncate", "drop");
inline constexpr auto kTrainOnNames = words("assistant", "last", "all");
inline constexpr auto kBaseDtypeNames = words("auto", "bf16", "nf4");
inline constexpr auto kOffloadNames = words("none", "cpu");
inline constexpr auto kDeviceNames = words("auto", "cpu", "cuda");
inline constexpr auto kKernelNames = words("tuned", "portable");
inline constexpr auto kTransportNames = words("auto", "mpi", "mpi_strict", "nccl");

inline constexpr auto kPositionNames = words("rotary", "learned", "sinusoidal", "none");
inline constexpr auto kRotaryScalingNames = words("none", "linear", "llama3", "yarn", "longrope");
inline constexpr auto kNormNames = words("layernorm", "rmsnorm");
inline constexpr auto kNormPlacementNames = words("pre", "post", "after_branch", "sandwich");
inline constexpr auto kQkNormNames = words("none", "head", "full");
inline constexpr auto kActivationNames =
    words("gelu", "gelu_tanh", "relu", "geglu", "swiglu", "geglu_tanh", "relu2");
inline constexpr auto kInitMethodNames =
    words("normal", "scaled_normal", "small", "wang", "uniform", "torch", "zero");

inline constexpr auto kOptimizerNames =
    words("SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Lion", "Lamb", "Muon");
inline constexpr auto kMuonScaleNames = words("original", "match_rms_adamw");
inline constexpr auto kSchedulerNames = words("Constant", "WarmupLR", "WarmupDecayLR", "WarmupCosineLR",
                                              "OneCycle", "AnnealingLR", "WarmupStableDecayLR");
inline constexpr auto kWarmupNames = words("log", "linear");
inline constexpr auto kDecayStyleNames = words("constant", "linear", "cosine", "exponential");
inline constexpr auto kDecayTypeNames = words("linear", "cosine", "1-sqrt");

}  // namespace baton
