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

// An activation's first name here is the one written. In a gated MLP the name is that of the gate's function.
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

// Keys that any architecture may carry, with the one value at which they leave the maths alone.
constexpr std::pair<std::string_view, std::string_view> kNeutralValues[] = {{"add_cross_attention", "false"},
                                                                            {"is_causal", "true"},
                                                                            {"pruned_heads", "{}"},
                                                                            {"quantization_config", "{}"}};

// Reads typed values from one object. An absent or null key leaves the field as it was.
class Reader {
 public:
  Reader(const Json& object, std::string where) : object_(object), where_(std::move(where)) {}

  const Json* find(std::string_view key) const {
    const auto found = object_.find(key);
    return found == object_.end() || found->is_null() ? nullptr : &*found;
  }

  [[noreturn]] void refuse(std::string_view key, std::string_view why) const {
    throw InputError("{}{} is {}; {}.", where_, key, find(key) ? quote(*find(key)) : "missing", why);
  }

  Reader section(std::string_view key) const {
    if (!find(key)->is_object()) refuse(key, "it must be an object");
    return {*find(key), fmt::format("{}{}.", where_, key)};
  }

  void read(std::string_view key, int64_t& field) const {
    if (!find(key)) return;
    const double number = find(key)->is_number() ? find(key)->get<double>() : 0;
    if (number < 1 || number > kMaxSize || number != std::floor(number)) {
      refuse(key, fmt::format("it must be a whole number from 1 to {}", format_count(kMaxSize)));
    }
    field = static_cast<int64_t>(number);
  }

  void read(std::string_view key, double& field) const {
    if (!find(key)) return;
    field = find(key)->is_number() ? find(key)->get<double>() : -1;
    if (field < 0) refuse(key, "it must be a number, 0 or more");
  }

  void read(std::string_view key, bool& field) const {
    if (!find(key)) return;
    if (!find(key)->is_boolean()) refuse(key, "it must be true or false");
    field = find(key)->get<bool>();
  }

  // The architecture's default, in `field`, says whether its MLP is gated.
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

// As in transformers 5: a rope_scaling that holds anything replaces rope_parameters, and what either holds
// wins over the keys at the top.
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

// Both spellings, since each version of transformers reads only its own.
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

void read_mixtral_settings(const Reader& config, ModelConfig& model) {
  // Baton has no sliding window, which changes nothing in a text that fits in it.
  config.read("sliding_window", model.sliding_window);
  if (model.sliding_window > 0) model.max_positions = std::min(model.max_positions, model.sliding_window);
  // Without the routers' logits, transformers leaves the auxiliary loss out, whatever its coefficient.
  bool adds_auxiliary_loss = false;
  config.read("output_router_logits", adds_auxiliary_loss);
  if (!adds_auxiliary_loss) model.moe.aux_loss_weight = 0;
}

ModelConfig read_model(const HfArchitecture& architecture, const Reader& config) {
  ModelConfig model = architecture.defaults;
  model.type = architecture.model_type;
  for (const HfKey& key : architecture.keys) {
    const std::string_view name = config.find(key.name) || key.alias.empty() ? key.name : key.alias;
    std::visit([&](auto field) { config.read(name, field_of(model, field)); }, key.field);
  }
  if (model.positions == Positions::Rotary) read_rotary(config, model);
  if (model.num_kv_heads == 0) model.num_kv_heads = model.num_attention_heads;
  if (model.head_dim == 0) model.head_dim = model.hidden_size / model.num_attention_heads;
  if (model.intermediate_size == 0) model.intermediate_size = 4 * model.hidden_size;
  if (has_experts(architecture.defaults)) read_mixtral_settings(config, model);
  model.seq_length = std::min(model.max_positions, kImportedSeqLength);
  return model;
}

// What the architecture cannot say is left out, so that reading the result back shows the difference.
Json write_model(const HfArchitecture& architecture, const ModelConfig& model) {
  Json config;
  config["model_type"] = architecture.model_type;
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
  if (has_experts(model) && model.sliding_window > 0) config["sliding_window"] = model.sliding_window;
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
          fmt::format("{} has no partial_rotary_factor of {}", architecture.model_type, model.rotary_pct));
  require(model.rotary_dims() % 2 == 0,
          fmt::format("the rotary width, {} of each head's {}, is odd", model.rotary_dims(), model.head_dim));
}

void check_experts(const ModelConfig& model, const Reader& config) {
  const int64_t experts = model.moe.num_experts;
  const int64_t most = std::min(kMaxExperts / model.num_layers,
                                kMaxSize * kMaxSize / (model.hidden_size * model.intermediate_size));
  if (experts < 2 || experts > most)
    config.refuse("num_local_experts",
                  fmt::format("at these sizes it must be from 2 to {}", format_count(most)));
  if (model.moe.top_k > experts)
    config.refuse("num_experts_per_tok", fmt::format("there are only {} experts", experts));
  double jitter = 0;
  config.read("router_jitter_noise", jitter);
  if (jitter != 0) config.refuse("router_jitter_noise", "Baton trains without it, so set it to 0 there");
}

// `model`, with everything that cannot change its logits taken from `other`. A new field counts until it is
// listed here, so an export is refused rather than wrong.
ModelConfig with_incidentals_of(const ModelConfig& other, ModelConfig model) {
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

// What config.json and generation_config.json both hold. Without a version, transformers takes a large
// tokenizer for one that an old release saved wrongly, and tells the user to change its pattern.
void write_common_keys(const HfTokenIds& tokens, Json& config) {
  config["transformers_version"] = "5.0.0";
  config["bos_token_id"] = tokens.begin_of_text ? Json(*tokens.begin_of_text) : Json();
  config["eos_token_id"] = tokens.end_of_text ? Json(*tokens.end_of_text) : Json();
}

}  // namespace

std::optional<ModelConfig> read_hf_config(const std::filesystem::path& folder) {
  const std::string file = folder / kHfConfigName;
  if (!is_taken(file)) return std::nullopt;
  const Json json = read_json_object(file);
  const Reader config(json, file + ": ");
  const Json* type = config.find("model_type");
  if (!type) return std::nullopt;
  const HfArchitecture* architecture =
      find_hf_architecture(type->is_string() ? type->get<std::string>() : "");
  if (!architecture) {
    std::vector<std::string_view> known;
    for (const HfArchitecture& other : hf_architectures()) known.push_back(other.model_type);
    config.refuse("model_type", fmt::format("Baton reads {}", fmt::join(known, ", ")));
  }
  for (const auto& [key, neutral] : kNeutralValues) {
    if (config.find(key) && quote(*config.find(key)) != neutral)
      config.refuse(key, "Baton has no such models");
  }
  ModelConfig model = read_model(*architecture, config);
  check_sizes(*architecture, model, config, file);
  if (has_experts(architecture->defaults)) check_experts(model, config);
  return model;
}

const HfArchitecture& choose_hf_architecture(const ModelConfig& model) {
  if (model.hidden_size % model.num_attention_heads != 0) {
    throw InputError(
        "cannot export: transformers needs model.hidden_size, {}, to be a multiple of "
        "model.num_attention_heads, {}.",
        model.hidden_size, model.num_attention_heads);
  }
  const HfArchitecture* nearest = nullptr;
  std::vector<std::string> needs;
  for (const HfArchitecture& architecture : hf_architectures()) {
    if (has_experts(architecture.defaults) != has_experts(model)) continue;
    const Json config = write_model(architecture, model);
    const ModelConfig expressed = with_incidentals_of(model, read_model(architecture, Reader(config, "")));
    if (expressed == model) return architecture;
    if (std::vector<std::string> lines = differences(model, expressed);
        !nearest || lines.size() < needs.size()) {
      nearest = &architecture;
      needs = std::move(lines);
    }
  }
  throw InputError(
      "cannot export: transformers has no architecture with this model's maths. The nearest, {}, "
      "would need {}. `baton eval` and `baton generate` read the checkpoint as it is.",
      nearest->class_name, fmt::join(needs, ", "));
}

std::string hf_config_text(const HfArchitecture& architecture, const ModelConfig& model, FloatFormat format,
                           const HfTokenIds& tokens) {
  constexpr const char* kTorchNames[] = {"float32", "float16", "bfloat16", "float64"};  // By FloatFormat.
  Json config = write_model(architecture, model);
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
