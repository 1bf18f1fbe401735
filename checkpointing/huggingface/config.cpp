#include "checkpointing/huggingface/config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/units.h"
#include "checkpointing/json.h"
#include "configs/settings.h"

namespace baton {

namespace {

using Scaling = RotaryScaling::Type;

constexpr int64_t kMaxSize = int64_t{1} << 30;  // So that no tensor's element count can overflow.
constexpr int64_t kMaxLayers = 10'000;
constexpr int64_t kMaxExperts = 100'000;  // In all layers together.
constexpr int64_t kImportedSeqLength = 1024;

// Export writes the first name that an activation has here. For a gated MLP, transformers names only the
// function that is applied to the gate.
constexpr std::pair<std::string_view, Activation> kActivations[] = {
    {"gelu", Activation::Gelu},
    {"gelu_python", Activation::Gelu},
    {"gelu_new", Activation::GeluTanh},
    {"gelu_fast", Activation::GeluTanh},
    {"gelu_accurate", Activation::GeluTanh},
    {"gelu_pytorch_tanh", Activation::GeluTanh},
    {"gelu_python_tanh", Activation::GeluTanh},
    {"relu", Activation::Relu},
    {"silu", Activation::Swiglu},
    {"swish", Activation::Swiglu},
    {"gelu", Activation::Geglu}};

// Any config.json may have these keys. Each is accepted only with the value that does not change the maths.
constexpr std::pair<std::string_view, std::string_view> kNeutralValues[] = {{"add_cross_attention", "false"},
                                                                            {"is_causal", "true"},
                                                                            {"pruned_heads", "{}"},
                                                                            {"quantization_config", "{}"}};

// Reads typed values from config.json, or from an object inside it. `where` starts each error message.
class Reader final : public HfConfigReader {
 public:
  Reader(const Json& object, std::string where) : object_(object), where_(std::move(where)) {}

  const Json* find(std::string_view key) const {
    const auto found = object_.find(key);
    return found == object_.end() || found->is_null() ? nullptr : &*found;
  }

  [[noreturn]] void refuse(std::string_view key, std::string_view why) const override {
    throw InputError("{}{} is {}; {}.", where_, key, find(key) ? quote(*find(key)) : "missing", why);
  }

  Reader section(std::string_view key) const {
    if (!find(key)->is_object()) refuse(key, "it must be an object");
    return {*find(key), fmt::format("{}{}.", where_, key)};
  }

  void read(std::string_view key, int64_t& field) const override {
    if (!find(key)) return;
    const double number = find(key)->is_number() ? find(key)->get<double>() : 0;
    if (number < 1 || number > kMaxSize || number != std::floor(number)) {
      refuse(key, fmt::format("it must be a whole number from 1 to {}", format_count(kMaxSize)));
    }
    field = static_cast<int64_t>(number);
  }

  void read(std::string_view key, double& field) const override {
    if (!find(key)) return;
    field = find(key)->is_number() ? find(key)->get<double>() : -1;
    if (field < 0) refuse(key, "it must be a number, 0 or more");
  }

  void read(std::string_view key, bool& field) const override {
    if (!find(key)) return;
    if (!find(key)->is_boolean()) refuse(key, "it must be true or false");
    field = find(key)->get<bool>();
  }

  // `field` comes in holding the architecture's default, which tells whether its MLP is gated.
  void read(std::string_view key, Activation& field) const {
    if (!find(key)) return;
    std::vector<std::string_view> known;
    for (const auto& [name, activation] : kActivations) {
      if (is_gated(activation) != is_gated(field)) continue;
      if (*find(key) == name) {
        field = activation;
        return;
      }
      known.push_back(name);
    }
    refuse(key, fmt::format("in this architecture Baton has {}", fmt::join(known, ", ")));
  }

 private:
  const Json& object_;
  std::string where_;
};

// Follows transformers 5: a rope_scaling that is not empty is used instead of rope_parameters, and the values
// in either override the top-level keys.
void read_rotary(const Reader& config, ModelConfig& model) {
  const Json* old_style = config.find("rope_scaling");
  const std::string_view key = old_style && !old_style->empty() ? "rope_scaling" : "rope_parameters";
  if (!config.find(key)) return;
  const Reader rope = config.section(key);
  rope.read("rope_theta", model.rotary_base);
  rope.read("partial_rotary_factor", model.rotary_pct);

  const std::string_view type_key = rope.find("rope_type") ? "rope_type" : "type";
  const Json* type = rope.find(type_key);
  if (!type || *type == "default") return;
  if (*type != "linear" && *type != "llama3") rope.refuse(type_key, "Baton has default, linear and llama3");
  const auto require = [&](std::string_view name, double& field, double above) {
    rope.read(name, field);
    if (!rope.find(name) || field <= above) rope.refuse(name, fmt::format("it must be above {}", above));
  };
  RotaryScaling& scaling = model.rotary_scaling;
  scaling.type = *type == "linear" ? Scaling::Linear : Scaling::Llama3;
  require("factor", scaling.factor, 0);
  if (scaling.type == Scaling::Linear) return;
  require("low_freq_factor", scaling.low_freq_factor, 0);
  require("high_freq_factor", scaling.high_freq_factor, scaling.low_freq_factor);
  scaling.original_max_positions = model.max_positions;
  rope.read("original_max_position_embeddings", scaling.original_max_positions);
}

// Writes rope_scaling for transformers 4 and rope_parameters for transformers 5, since each reads only its
// own.
void write_rotary(const ModelConfig& model, bool partial, Json& config) {
  const RotaryScaling& scaling = model.rotary_scaling;
  Json rope;
  rope["rope_type"] = "default";
  if (scaling.type != Scaling::None) {
    rope["rope_type"] = scaling.type == Scaling::Linear ? "linear" : "llama3";
    rope["factor"] = scaling.factor;
    if (scaling.type == Scaling::Llama3) {
      rope["low_freq_factor"] = scaling.low_freq_factor;
      rope["high_freq_factor"] = scaling.high_freq_factor;
      rope["original_max_position_embeddings"] = scaling.original_max_positions;
    }
    config["rope_scaling"] = rope;
  }
  rope["rope_theta"] = model.rotary_base;
  if (partial) rope["partial_rotary_factor"] = model.rotary_pct;
  config["rope_parameters"] = rope;
}

bool has_experts(const ModelConfig& model) { return model.moe.num_experts > 1; }

// The field of `model` that a key names.
template <typename Value, typename Owner>
auto& field_of(auto& model, Value Owner::* field) {
  if constexpr (std::is_same_v<Owner, MoeConfig>) {
    return model.moe.*field;
  } else {
    return model.*field;
  }
}

bool has_partial_rotary(const HfArchitecture& architecture) { return architecture.defaults.rotary_pct < 1; }

ModelConfig read_model(const ModelFamily& family, const Reader& config) {
  const HfArchitecture& architecture = *family.transformers;
  ModelConfig model = architecture.defaults;
  model.type = family.name;
  for (const HfKey& key : architecture.keys) {
    const std::string_view name = config.find(key.name) || key.alias.empty() ? key.name : key.alias;
    std::visit([&](auto field) { config.read(name, field_of(model, field)); }, key.field);
  }
  if (model.positions == Positions::Rotary) read_rotary(config, model);
  if (model.num_kv_heads == 0) model.num_kv_heads = model.num_attention_heads;
  if (model.head_dim == 0) model.head_dim = model.hidden_size / model.num_attention_heads;
  if (model.intermediate_size == 0) model.intermediate_size = 4 * model.hidden_size;
  if (architecture.read_other_keys) architecture.read_other_keys(config, model);
  model.seq_length = std::min(model.max_positions, kImportedSeqLength);
  return model;
}

// A setting that the architecture has no key for is left out, so reading the result back gives another model.
Json write_model(const ModelFamily& family, const ModelConfig& model) {
  const HfArchitecture& architecture = *family.transformers;
  Json config;
  config["model_type"] = family.name;
  config["architectures"].push_back(architecture.class_name);
  for (const HfKey& key : architecture.keys) {
    const auto write = [&]<typename Value, typename Owner>(Value Owner::* field) {
      if constexpr (!std::is_same_v<Value, Activation>) {
        config.emplace(key.name, field_of(model, field));
      } else if (is_gated(model.*field) == is_gated(architecture.defaults.*field)) {
        for (const auto& [name, activation] : kActivations) {
          if (activation == model.*field) config.emplace(key.name, name);
        }
      }
    };
    std::visit(write, key.field);
  }
  if (architecture.defaults.positions == Positions::Rotary) {
    write_rotary(model, has_partial_rotary(architecture), config);
  }
  if (architecture.write_other_keys) {
    for (const HfSetting& setting : architecture.write_other_keys(model))
      std::visit([&](auto value) { config[setting.key] = value; }, setting.value);
  }
  return config;
}

void check_sizes(const HfArchitecture& architecture, const ModelConfig& model, const Reader& config,
                 const std::string& file) {
  const int64_t heads = model.num_attention_heads;
  const auto require = [&](bool holds, const std::string& otherwise) {
    if (!holds) throw InputError("{}: {}.", file, otherwise);
  };
  require(model.num_layers <= kMaxLayers, fmt::format("it has more than {}", plural(kMaxLayers, "layer")));
  require(heads * model.head_dim <= kMaxSize,
          fmt::format("its heads are over {} wide", format_count(kMaxSize)));
  require(model.hidden_size % heads == 0 || (config.find("head_dim") && model.head_dim > 0),
          fmt::format("hidden size {} is not a multiple of {} heads", model.hidden_size, heads));
  require(heads % model.num_kv_heads == 0,
          fmt::format("{} heads are not a multiple of num_key_value_heads {}", heads, model.num_kv_heads));
  require(std::max({model.hidden_dropout, model.attention_dropout, model.embedding_dropout}) < 1,
          "a dropout rate is 1 or more");
  if (model.positions != Positions::Rotary) return;
  require(model.rotary_base > 0, "rope_theta is 0");
  require(model.rotary_pct == 1 || (model.rotary_pct < 1 && has_partial_rotary(architecture)),
          fmt::format("{} has no partial_rotary_factor of {}", model.type, model.rotary_pct));
  require(model.rotary_dims() % 2 == 0,
          fmt::format("the rotary width, {} of each head's {}, is odd", model.rotary_dims(), model.head_dim));
}

void check_experts(const HfArchitecture& architecture, const ModelConfig& model, const Reader& config) {
  const auto key_of = [&](const HfKey::Field& field) {
    const auto key = std::ranges::find(architecture.keys, field, &HfKey::field);
    if (key == architecture.keys.end())
      throw Error("{} lacks a key for its experts.", architecture.class_name);
    return key->name;
  };
  const int64_t experts = model.moe.num_experts;
  const int64_t most = std::min(kMaxExperts / model.num_layers,
                                kMaxSize * kMaxSize / (model.hidden_size * model.intermediate_size));
  if (experts < 2 || experts > most)
    config.refuse(key_of(&MoeConfig::num_experts),
                  fmt::format("at these sizes it must be from 2 to {}", format_count(most)));
  if (model.moe.top_k > experts)
    config.refuse(key_of(&MoeConfig::top_k), fmt::format("there are only {} experts", experts));
}

// Returns `model` with the fields that cannot change its logits copied from `other`, so that == compares only
// the maths. A field that is not listed here is compared, so forgetting one refuses an export and never makes
// a wrong one.
ModelConfig with_neutral_fields_of(const ModelConfig& other, ModelConfig model) {
  using M = ModelConfig;
  const auto take = [&](auto... field) { ((model.*field = other.*field), ...); };
  take(&M::type, &M::seq_length, &M::vocab_multiple, &M::hidden_dropout, &M::attention_dropout,
       &M::embedding_dropout, &M::init_method, &M::output_init_method, &M::embedding_init_method,
       &M::head_init_method, &M::init_std, &M::init_range, &M::sliding_window);
  take(&M::rotary_scaling);  // An architecture with rotary positions has every scaling.
  model.moe.capacity_factor = other.moe.capacity_factor;  // Only training drops tokens.
  model.moe.aux_loss_weight = other.moe.aux_loss_weight;
  if (!has_experts(other)) take(&M::moe);
  if (other.sparse_attention.layers.empty()) take(&M::sparse_attention);
  if (model.positions != Positions::Rotary || other.positions != Positions::Rotary) {
    take(&M::rotary_pct, &M::rotary_base);
  }
  return model;
}

void add_differences(const std::string& key, const Json& ours, const Json& theirs,
                     std::vector<std::string>& lines) {
  if (ours.is_object() && theirs.is_object()) {
    for (const auto& [name, value] : ours.get_ref<const Json::object_t&>())
      add_differences(key + "." + name, value, theirs.value(name, Json()), lines);
  } else if (!theirs.is_null() && ours != theirs) {
    lines.push_back(fmt::format("{} {}", key, quote(theirs)));
  }
}

// The settings that differ, as a Baton config spells them.
std::vector<std::string> differences(const ModelConfig& model, const ModelConfig& expressed) {
  std::vector<std::string> lines;
  add_differences("model", Json::parse(to_json({.model = model})).at("model"),
                  Json::parse(to_json({.model = expressed})).at("model"), lines);
  return lines;
}

// Writes the keys that config.json and generation_config.json share. Without a version, transformers takes a
// large tokenizer for one that an old release saved wrongly, and tells the user to change its pattern.
void write_common_keys(const HfTokenIds& tokens, Json& config) {
  config["transformers_version"] = "5.0.0";
  config["bos_token_id"] = tokens.begin ? Json(*tokens.begin) : Json();
  config["eos_token_id"] = tokens.end.size() > 1 ? Json(tokens.end)
                           : tokens.end.empty()  ? Json()
                                                 : Json(tokens.end[0]);
  if (tokens.padding) config["pad_token_id"] = *tokens.padding;
}

}  // namespace

std::optional<ModelConfig> read_hf_config(const std::filesystem::path& folder) {
  const std::string file = folder / kHfConfigName;
  if (!is_taken(file)) return std::nullopt;
  const Json json = read_json_object(file);
  const Reader config(json, file + ": ");
  const Json* type = config.find("model_type");
  if (!type) return std::nullopt;
  std::vector<std::string_view> known;
  for (const ModelFamily& family : model_families()) {
    if (family.transformers) known.push_back(family.name);
  }
  const std::string name = type->is_string() ? type->get<std::string>() : "";
  if (std::ranges::count(known, name) == 0)
    config.refuse("model_type", fmt::format("Baton reads {}", fmt::join(known, ", ")));
  for (const auto& [key, neutral] : kNeutralValues) {
    if (config.find(key) && quote(*config.find(key)) != neutral)
      config.refuse(key, "Baton has no such models");
  }
  const ModelFamily& family = model_family(name);
  const HfArchitecture& architecture = *family.transformers;
  ModelConfig model = read_model(family, config);
  check_sizes(architecture, model, config, file);
  if (has_experts(architecture.defaults)) check_experts(architecture, model, config);
  return model;
}

// A family can express the model if writing its config.json and reading that back gives the same maths.
const ModelFamily& choose_export_family(const ModelConfig& model) {
  if (model.hidden_size % model.num_attention_heads != 0) {
    throw InputError(
        "cannot export: transformers needs model.hidden_size, {}, to be a multiple of "
        "model.num_attention_heads, {}.",
        model.hidden_size, model.num_attention_heads);
  }
  const ModelFamily* chosen = nullptr;
  const ModelFamily* nearest = nullptr;
  std::vector<std::string> needs;
  for (const ModelFamily& family : model_families()) {
    if (!family.transformers || has_experts(family.transformers->defaults) != has_experts(model)) continue;
    const Json config = write_model(family, model);
    const ModelConfig expressed = with_neutral_fields_of(model, read_model(family, Reader(config, "")));
    if (expressed == model) {
      if (!chosen || family.name == model.type) chosen = &family;
    } else if (std::vector<std::string> lines = differences(model, expressed);
               !nearest || lines.size() < needs.size()) {
      nearest = &family;
      needs = std::move(lines);
    }
  }
  if (chosen) return *chosen;
  throw InputError(
      "cannot export: transformers has no architecture with this model's maths. The nearest, {}, "
      "would need {}. `baton eval` and `baton generate` read the checkpoint as it is.",
      nearest->transformers->class_name, fmt::join(needs, ", "));
}

std::string hf_config_text(const ModelFamily& family, const ModelConfig& model, FloatFormat format,
                           const HfTokenIds& tokens) {
  constexpr const char* kTorchNames[] = {"float32", "float16", "bfloat16", "float64"};  // By FloatFormat.
  Json config = write_model(family, model);
  for (const char* key : {"dtype", "torch_dtype"}) config[key] = kTorchNames[static_cast<size_t>(format)];
  // In transformers 4, only GPT-2's eager attention reads these two settings.
  if (!model.scale_attention || model.scale_attention_by_layer) config["_attn_implementation"] = "eager";
  write_common_keys(tokens, config);
  return json_file_text(config);
}

std::string hf_generation_config_text(const HfTokenIds& tokens) {
  Json config;
  write_common_keys(tokens, config);
  return json_file_text(config);
}

}  // namespace baton
