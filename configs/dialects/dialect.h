#pragma once

// Other tools' configs are read by translating their keys into native ones before anything is validated.

#include <span>
#include <string_view>
#include <vector>

#include "configs/reading/setting_tree.h"

namespace baton {

enum class KeyHandling {
  Renamed,     // `text` is the native key.
  Superseded,  // Ignored in the dialect's files, where the key `text` decides. Elsewhere it is renamed.
  Translated,  // The dialect's `translate` deals with it; `text` says how, for the manual.
  Hint,        // It cannot change the maths and has no effect; `text` is why it is not needed.
  Missing,     // It is refused; `text` names the feature.
};

struct ForeignKeys {
  KeyHandling handling;
  std::string_view names;  // Separated by spaces. "a.*" is everything below "a".
  std::string_view text;
  std::string_view harmless;  // JSON values, separated by spaces, that ask for what Baton does anyway.
};

// The origin and layer of each file that is written in a dialect.
struct DialectFiles {
  std::vector<Setting> files;

  bool hold(const Setting& setting) const;

  // Messages attribute the dialect's defaults to this file.
  const Setting& last() const { return files.back(); }

  // "a.yml and b.yml"
  std::string names() const;

  // Whether these files define the model, or only adjust one from a native file. Call it after keys are
  // renamed.
  bool define_model(const SettingTree& tree) const;
};

struct Dialect {
  std::string_view name;
  std::span<const ForeignKeys> keys;

  // Runs after the renaming.
  void (*translate)(SettingTree& tree, const DialectFiles& files) = nullptr;

  std::vector<std::string_view> key_names() const;

  // Renames, translates, drops or refuses each of the dialect's keys, so that none is left in the tree.
  void apply(SettingTree& tree, const DialectFiles& files) const;
};

// This is part of every config: the native dialect extends DeepSpeed's.
const Dialect& deepspeed_dialect();

const Dialect& neox_dialect();
const Dialect& early_neox_dialect();

inline constexpr std::string_view kGpt2Tokenizer = R"("openai-community/gpt2")";
inline constexpr std::string_view kGpt2Vocabulary = "50257";

// Reasons that several dialects give.
inline constexpr std::string_view kOwnMonitors =
    "Baton logs its own metrics, to metrics.jsonl, tensorboard, csv_monitor and wandb";
inline constexpr std::string_view kOwnKernels = "Baton has its own optimizers and kernels";
inline constexpr std::string_view kOwnExchange =
    "Baton sums gradients in fp32, in a fixed order and with its own buffers";
inline constexpr std::string_view kOwnRecomputation =
    "activation_checkpointing.mode and .interval decide recomputation";
inline constexpr std::string_view kOwnCheckpoints =
    "every checkpoint holds the whole state in fp32, and suits any layout";
inline constexpr std::string_view kOwnLoader = "Baton maps and prefetches its data itself";
inline constexpr std::string_view kOwnExperts =
    "model.moe and the two parallel sizes alone decide how experts run";
inline constexpr std::string_view kFeatureIsOff = "the feature that this tunes is off";
inline constexpr std::string_view kOwnProfiling = "`baton plan` and `baton bench` report memory and speed";

// The error for a setting that asks for a missing `feature`. `advice` is a sentence without its full stop.
InputError missing_feature(const Setting& setting, std::string_view feature, std::string_view advice);

}  // namespace baton
