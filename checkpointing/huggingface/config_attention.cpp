#include "checkpointing/huggingface/config_attention.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "configs/names.h"

namespace baton {
namespace {

using Scaling = RotaryScaling::Type;
using LayerTypes = HfArchitecture::LayerTypes;

constexpr std::string_view kOriginalContext = "original_max_position_embeddings";
constexpr std::string_view kSliding = "sliding_attention";
constexpr std::string_view kFull = "full_attention";

// All that a set of rotary parameters may hold. Older YaRN checkpoints have "finetuned", which changes
// nothing.
constexpr auto kRotaryKeys =
    words("rope_type", "type", "rope_theta", "partial_rotary_factor", "factor", kOriginalContext,
          "low_freq_factor", "high_freq_factor", "beta_fast", "beta_slow", "truncate", "mscale",
          "mscale_all_dim", "attention_factor", "short_factor", "long_factor", "finetuned");

double required_number(const ConfigReader& rope, std::string_view key, double above) {
  double value = 0;
  rope.read(key, value);
  if (value <= above) rope.refuse(key, fmt::format("it must be above {}", above));
  return value;
}

double optional_number(const ConfigReader& rope, std::string_view key, double otherwise) {
  return rope.has(key) ? required_number(rope, key, 0) : otherwise;
}

std::vector<double> longrope_factors(const ConfigReader& rope, std::string_view key, int64_t count) {
  const Json* list = rope.find(key);
  const auto is_factor = [](const Json& item) { return item.is_number() && item > 0; };
  if (!list || !list->is_array() || std::ssize(*list) != count ||
      !std::all_of(list->begin(), list->end(), is_factor))
    rope.refuse(key,
                fmt::format("it must list {} numbers above 0, one for each pair of rotated channels", count));
  return *list;
}

Scaling read_type(const HfRotary& rotary, const ConfigReader& rope) {
  const std::string_view key = rope.has("rope_type") ? "rope_type" : "type";
  const Json type = rope.has(key) ? *rope.find(key) : "default";
  if (type == "default") return Scaling::None;
  if (type == "longrope") return Scaling::LongRope;
  if (rotary.only_longrope) {
    if (type == "su" || type == "yarn") return Scaling::LongRope;
    rope.refuse(key, "this architecture has default and longrope");
  }
  if (type == "linear") return Scaling::Linear;
  if (type == "llama3") return Scaling::Llama3;
  if (type == "yarn") return Scaling::Yarn;
  rope.refuse(key, "Baton has default, linear, llama3, yarn and longrope");
}

void read_yarn(const ConfigReader& rope, RotaryScaling& scaling) {
  scaling.beta_fast = optional_number(rope, "beta_fast", scaling.beta_fast);
  scaling.beta_slow = optional_number(rope, "beta_slow", scaling.beta_slow);
  if (scaling.beta_fast < scaling.beta_slow) rope.refuse("beta_slow", "it must not be above beta_fast");
  rope.read("truncate", scaling.truncate);

  // DeepSeek's way to give the attention factor, as a ratio.
  double numerator = 0;
  double denominator = 0;
  rope.read("mscale", numerator);
  rope.read("mscale_all_dim", denominator);
  if (scaling.attention_factor > 0 || numerator == 0 || denominator == 0 || scaling.factor <= 1) return;
  const double slope = 0.1 * std::log(scaling.factor);
  scaling.attention_factor = (1 + slope * numerator) / (1 + slope * denominator);
}

// `rope` is an object inside `config`.
RotaryScaling read_scaling(const HfRotary& rotary, const ConfigReader& config, const ConfigReader& rope,
                           const ModelConfig& model) {
  RotaryScaling scaling{.type = read_type(rotary, rope)};
  for (const auto& [key, value] : rope.object().get_ref<const Json::object_t&>()) {
    if (!value.is_null() && std::ranges::count(kRotaryKeys, key) == 0)
      rope.refuse(key, "Baton's rotary embedding has no such setting");
  }
  if (scaling.type == Scaling::None) return scaling;
  if (scaling.type == Scaling::Linear) return {Scaling::Linear, required_number(rope, "factor", 0)};

  scaling.original_max_positions = model.max_positions;
  rope.read(kOriginalContext, scaling.original_max_positions, 2);
  // Phi-3 keeps this outside the rotary parameters, where transformers prefers it, and gives it a default.
  if (rotary.only_longrope) scaling.original_max_positions = 4096;
  if (!rotary.by_layer_type) config.read(kOriginalContext, scaling.original_max_positions, 2);

  if (scaling.type == Scaling::Llama3) {
    scaling.factor = required_number(rope, "factor", 0);
    scaling.low_freq_factor = required_number(rope, "low_freq_factor", 0);
    scaling.high_freq_factor = required_number(rope, "high_freq_factor", scaling.low_freq_factor);
    return scaling;
  }
  const double growth =
      static_cast<double>(model.max_positions) / static_cast<double>(scaling.original_max_positions);
  scaling.factor = optional_number(rope, "factor", growth);
  scaling.attention_factor = optional_number(rope, "attention_factor", 0);
  if (scaling.type == Scaling::Yarn) {
    read_yarn(rope, scaling);
  } else {
    scaling.short_factor = longrope_factors(rope, "short_factor", model.rotary_dims() / 2);
    scaling.long_factor = longrope_factors(rope, "long_factor", model.rotary_dims() / 2);
  }
  return scaling;
}

// The object that transformers 4 calls rope_scaling.
Json scaling_json(const HfRotary& rotary, const RotaryScaling& scaling, const ModelConfig& model) {
  if (scaling.type == Scaling::None || (rotary.only_longrope && scaling.type != Scaling::LongRope))
    return Json::object();
  Json rope{{rotary.only_longrope ? "type" : "rope_type",
             kRotaryScalingNames.at(static_cast<size_t>(scaling.type))}};
  // transformers 4 takes only the type and the two lists from a Phi-3, so nothing is added that follows from
  // the other keys.
  const double growth =
      static_cast<double>(model.max_positions) / static_cast<double>(scaling.original_max_positions);
  if (!rotary.only_longrope || scaling.factor != growth) rope["factor"] = scaling.factor;
  if (!rotary.only_longrope && scaling.type != Scaling::Linear)
    rope[kOriginalContext] = scaling.original_max_positions;
  if (scaling.attention_factor > 0) rope["attention_factor"] = scaling.attention_factor;
  if (scaling.type == Scaling::Llama3) {
    rope["low_freq_factor"] = scaling.low_freq_factor;
    rope["high_freq_factor"] = scaling.high_freq_factor;
  } else if (scaling.type == Scaling::Yarn) {
    rope["beta_fast"] = scaling.beta_fast;
    rope["beta_slow"] = scaling.beta_slow;
    // transformers does not look for this among the parameters of one type of layer.
    if (!scaling.truncate && !rotary.by_layer_type) rope["truncate"] = false;
  } else if (scaling.type == Scaling::LongRope) {
    rope["short_factor"] = scaling.short_factor;
    rope["long_factor"] = scaling.long_factor;
  }
  return rope;
}

// The object that transformers 5 calls rope_parameters.
Json parameters_json(const HfRotary& rotary, double base, const RotaryScaling& scaling,
                     const ModelConfig& model) {
  Json rope = scaling_json(rotary, scaling, model);
  rope.emplace("rope_type", rope.value("type", "default"));
  rope["rope_theta"] = base;
  if (rotary.partial) rope["partial_rotary_factor"] = model.rotary_pct;
  return rope;
}

Json layer_types_json(const ModelConfig& model) {
  Json types = Json::array();
  for (int64_t layer = 0; layer < model.num_layers; ++layer)
    types.push_back(model.sliding_window.in_block(layer) ? kSliding : kFull);
  return types;
}

}  // namespace

// Follows transformers 5: a rope_scaling that is not empty is used instead of rope_parameters, and the values
// in either override the top-level keys.
void read_rotary(const HfArchitecture& architecture, const ConfigReader& config, ModelConfig& model) {
  const HfRotary& rotary = architecture.rotary;
  const auto read = [&](const ConfigReader& rope, double& base, RotaryScaling& scaling) {
    base = optional_number(rope, "rope_theta", base);
    rope.read("partial_rotary_factor", model.rotary_pct);
    scaling = read_scaling(rotary, config, rope, model);
    if (rotary.by_layer_type) scaling.truncate = true;
  };
  if (!rotary.partial) config.read("partial_rotary_factor", model.rotary_pct);
  const bool has_old_style = config.has("rope_scaling") && !config.find("rope_scaling")->empty();
  if (config.has("rope_parameters") && rotary.by_layer_type) {
    const ConfigReader by_type = config.section("rope_parameters");
    SlidingWindow& window = model.sliding_window;
    if (!by_type.has(kFull) && !by_type.has(kSliding))
      config.refuse("rope_parameters",
                    fmt::format("in this architecture it must have {} or {}", kFull, kSliding));
    if (by_type.has(kFull)) read(by_type.section(kFull), model.rotary_base, model.rotary_scaling);
    if (by_type.has(kSliding)) read(by_type.section(kSliding), window.rotary_base, window.rotary_scaling);
  } else if (config.has("rope_parameters") && !has_old_style) {
    read(config.section("rope_parameters"), model.rotary_base, model.rotary_scaling);
  }
  if (has_old_style) read(config.section("rope_scaling"), model.rotary_base, model.rotary_scaling);
}

// Writes the keys of both transformers 4 and 5, since each reads only its own.
void write_rotary(const HfArchitecture& architecture, const ModelConfig& model, Json& config) {
  const HfRotary& rotary = architecture.rotary;
  if (const Json scaling = scaling_json(rotary, model.rotary_scaling, model); !scaling.empty()) {
    config["rope_scaling"] = scaling;
    if (rotary.only_longrope) config[kOriginalContext] = model.rotary_scaling.original_max_positions;
  }
  const Json parameters = parameters_json(rotary, model.rotary_base, model.rotary_scaling, model);
  config["rope_parameters"] = parameters;
  if (!rotary.by_layer_type) return;
  const SlidingWindow& window = model.sliding_window;
  config["rope_local_base_freq"] = window.rotary_base;
  config["rope_parameters"] = {
      {kFull, parameters},
      {kSliding, parameters_json(rotary, window.rotary_base, window.rotary_scaling, model)}};
}

void read_layer_types(const HfArchitecture& architecture, const ConfigReader& config, ModelConfig& model) {
  constexpr std::string_view kKey = "layer_types";
  const Json* types = config.find(kKey);
  if (!types || *types == layer_types_json(model)) return;
  if (!types->is_array() || std::ssize(*types) != model.num_layers)
    config.refuse(kKey, fmt::format("it must list a type for each of the {} layers", model.num_layers));

  SlidingWindow& window = model.sliding_window;
  for (int64_t layer = 0; const Json& type : *types) {
    if (type != kSliding && type != kFull)
      config.refuse(kKey, fmt::format("Baton has {} and {}, and not {}", kFull, kSliding, quote(type)));
    if (type == kSliding) window.layers.push_back(layer);
    ++layer;
  }
  if (architecture.layer_types == LayerTypes::Never)
    config.refuse(kKey,
                  fmt::format("in {} the key sliding_window alone decides, for all layers", model.type));
  if (window.size == 0)
    config.refuse(kKey, fmt::format("it has {}, but the config turns no sliding_window on", kSliding));
  if (window.layers.empty()) window.size = 0;
}

void write_layer_types(const HfArchitecture& architecture, const ModelConfig& model, Json& config) {
  const Json types = layer_types_json(model);
  const bool mixed = std::count(types.begin(), types.end(), types.front()) < model.num_layers;
  if (architecture.layer_types == LayerTypes::Always ||
      (architecture.layer_types == LayerTypes::IfMixed && mixed))
    config["layer_types"] = types;
}

}  // namespace baton
