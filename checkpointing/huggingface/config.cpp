#include "checkpointing/huggingface/config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/units.h"
#include "checkpointing/huggingface/config_attention.h"
#include "configs/settings.h"

namespace baton {

namespace {

constexpr int64_t kMaxLayers = 10'000;
constexpr int64_t kMaxExperts = 100'000;  // In all layers together.
constexpr int64_t kImportedSeqLength = 1024;

// Any config.json may have these keys. Each is accepted only as null, or with the value that does not change
// the maths.
struct NeutralValue {
  std::string_view key;
  std::string_view value;
  std::string_view otherwise;
};
constexpr NeutralValue kNeutralValues[] = {
    {"quantization_config", "{}", "Baton does not read quantized weights, so use the unquantized model"},
    {"quantization", "{}", "Baton does not read quantized weights, so use the unquantized model"},
    {"add_cross_attention", "false", "Baton has no cross-attention"},
    {"is_causal", "true", "Baton's attention is causal"},
    {"use_bidirectional_attention", "false", "Baton's attention is causal"},
    {"attention_chunk_size", "null", "Baton has no chunked attention"},
    {"clip_qkv", "null", "Baton does not clip queries, keys and values"},
    {"pruned_heads", "{}", "Baton has no pruned heads"},
    {"shared_expert_intermediate_size", "0", "Baton has no shared expert"},
    {"use_mrope", "false", "Baton has no multimodal rotary embedding"}};

void refuse_other_maths(const ConfigReader& config) {
  for (const auto& [key, value, otherwise] : kNeutralValues) {
    if (config.has(key) && quote(*config.find(key)) != value) config.refuse(key, otherwise);
  }
}

bool has_experts(const ModelConfig& model) { return model.moe.num_experts > 1; }

std::string_view key_of(const HfArchitecture& architecture, const HfKey::Field& field) {
  const auto key = std::ranges::find(architecture.keys, field, &HfKey::field);
  if (key == architecture.keys.end())
    throw Error("{} lacks a key for one of its sizes.", architecture.class_name);
  return key->name;
}

// The field of `model` that a key names.
template <typename Value, typename Owner>
auto& field_of(auto& model, Value Owner::* field) {
  if constexpr (std::is_same_v<Owner, MoeConfig>) {
    return model.moe.*field;
  } else if constexpr (std::is_same_v<Owner, SlidingWindow>) {
    return model.sliding_window.*field;
  } else {
    return model.*field;
  }
}

// As in torch.nn.Embedding, a negative id counts from the end.
void read_padding_id(const ConfigReader& config, ModelConfig& model) {
  int64_t id = model.padding_id;
  config.read("pad_token_id", id, -model.vocab_size);
  if (config.has("pad_token_id") && id < 0) id += model.vocab_size;
  model.padding_id = config.is_null("pad_token_id") || id >= model.vocab_size ? -1 : id;
}

ModelConfig read_model(const ModelFamily& family, const ConfigReader& config) {
  const HfArchitecture& architecture = *family.transformers;
  ModelConfig model = architecture.defaults;
  model.type = family.name;
  for (const HfKey& key : architecture.keys) {
    const std::string_view name = config.has(key.name) || key.alias.empty() ? key.name : key.alias;
    const auto read = [&](auto field) {
      config.read(name, field_of(model, field));
      if (key.null_is_zero && config.is_null(name)) field_of(model, field) = {};
    };
    std::visit(read, key.field);
  }
  if (model.num_layers > kMaxLayers) {
    config.refuse(key_of(architecture, &ModelConfig::num_layers),
                  fmt::format("the limit is {}", plural(kMaxLayers, "layer")));
  }
  if (model.num_kv_heads == 0) model.num_kv_heads = model.num_attention_heads;
  if (model.head_dim == 0) model.head_dim = model.hidden_size / model.num_attention_heads;
  if (model.intermediate_size == 0) model.intermediate_size = 4 * model.hidden_size;
  if (architecture.has_padding_id) read_padding_id(config, model);
  if (architecture.read_other_keys) architecture.read_other_keys(config, model);
  if (model.positions == Positions::Rotary) read_rotary(architecture, config, model);
  read_layer_types(architecture, config, model);
  model.seq_length = std::min(model.max_positions, kImportedSeqLength);
  return model;
}

// The same model, with a value in each field that can be left to follow from the others.
ModelConfig spelled_out(ModelConfig model) {
  if (model.query_pre_attn_scalar == 0) model.query_pre_attn_scalar = model.head_dim;
  if (has_experts(model)) model.moe.intermediate_size = model.expert_size();

  const SlidingWindow window = std::exchange(model.sliding_window, {});
  for (int64_t layer = 0; layer < model.num_layers; ++layer) {
    if (window.in_block(layer)) model.sliding_window.layers.push_back(layer);
  }
  const bool is_used = !model.sliding_window.layers.empty();
  const bool has_own_rotary = is_used && window.rotary_base > 0;
  model.sliding_window.size = is_used ? window.size : 0;
  model.sliding_window.rotary_base = has_own_rotary ? window.rotary_base : model.rotary_base;
  model.sliding_window.rotary_scaling = has_own_rotary ? window.rotary_scaling : model.rotary_scaling;
  return model;
}

// A setting that the architecture has no key for is left out, so reading the result back gives another model.
// `model` must have been spelled out.
Json write_model(const ModelFamily& family, const ModelConfig& model) {
  const HfArchitecture& architecture = *family.transformers;
  Json config;
  config["model_type"] = family.name;
  config["architectures"].push_back(architecture.class_name);
  for (const HfKey& key : architecture.keys) {
    const auto write = [&]<typename Value, typename Owner>(Value Owner::* field) {
      if constexpr (!std::is_same_v<Value, Activation>) {
        const Value value = field_of(model, field);
        config.emplace(key.name, key.null_is_zero && value == Value() ? Json() : Json(value));
      } else if (is_gated(model.*field) == is_gated(architecture.defaults.*field)) {
        config.emplace(key.name, hf_activation_name(model.*field));
      }
    };
    std::visit(write, key.field);
  }
  if (architecture.defaults.positions == Positions::Rotary) write_rotary(architecture, model, config);
  write_layer_types(architecture, model, config);
  if (architecture.write_other_keys) {
    for (const HfSetting& setting : architecture.write_other_keys(model))
      std::visit([&](const auto& value) { config[setting.key] = value; }, setting.value);
  }
  return config;
}

void check_sizes(const HfArchitecture& architecture, const ModelConfig& model, const ConfigReader& config,
                 const std::string& file) {
  const int64_t heads = model.num_attention_heads;
  const auto require = [&](bool holds, const std::string& otherwise) {
    if (!holds) throw InputError("{}: {}.", file, otherwise);
  };
  require(heads * model.head_dim <= kMaxHfSize,
          fmt::format("its heads are over {} wide", format_count(kMaxHfSize)));
  require(model.hidden_size % heads == 0 || architecture.defaults.head_dim > 0 ||
              (config.has("head_dim") && model.head_dim > 0),
          fmt::format("hidden size {} is not a multiple of {} heads", model.hidden_size, heads));
  require(heads % model.num_kv_heads == 0,
          fmt::format("{} heads are not a multiple of num_key_value_heads {}", heads, model.num_kv_heads));
  require(std::max({model.hidden_dropout, model.attention_dropout, model.embedding_dropout}) < 1,
          "a dropout rate is 1 or more");
  if (model.positions != Positions::Rotary) return;
  require(model.rotary_base > 0, "rope_theta is 0");
  require(model.sliding_window.rotary_base > 0 || !architecture.rotary.by_layer_type,
          "rope_local_base_freq is 0");
  require(model.rotary_pct == 1 || (model.rotary_pct < 1 && architecture.rotary.partial),
          fmt::format("{} has no partial_rotary_factor of {}", model.type, model.rotary_pct));
  require(model.rotary_dims() % 2 == 0,
          fmt::format("the rotary width, {} of each head's {}, is odd", model.rotary_dims(), model.head_dim));
}

void check_experts(const HfArchitecture& architecture, const ModelConfig& model, const ConfigReader& config) {
  const int64_t experts = model.moe.num_experts;
  const int64_t most = std::min(kMaxExperts / model.num_layers,
                                kMaxHfSize * kMaxHfSize / (model.hidden_size * model.expert_size()));
  if (experts < 2 || experts > most)
    config.refuse(key_of(architecture, &MoeConfig::num_experts),
                  fmt::format("at these sizes it must be from 2 to {}", format_count(most)));
  if (model.moe.top_k > experts)
    config.refuse(key_of(architecture, &MoeConfig::top_k), fmt::format("there are only {} experts", experts));
}

// Returns `model` with the fields that cannot change its logits copied from `other`, so that == compares only
// the maths. A field that is not listed here is compared, so forgetting one refuses an export and never makes
// a wrong one.
ModelConfig with_neutral_fields_of(const ModelConfig& other, ModelConfig model) {
  using M = ModelConfig;
  const auto take = [&](auto... field) { ((model.*field = other.*field), ...); };
  take(&M::type, &M::seq_length, &M::vocab_multiple, &M::hidden_dropout, &M::attention_dropout,
       &M::embedding_dropout, &M::init_method, &M::output_init_method, &M::embedding_init_method,
       &M::head_init_method, &M::init_std, &M::init_range, &M::padding_id);
  model.moe.capacity_factor = other.moe.capacity_factor;  // Only training drops tokens.
  model.moe.aux_loss_weight = other.moe.aux_loss_weight;
  if (!has_experts(other)) take(&M::moe);
  if (other.sparse_attention.layers.empty()) take(&M::sparse_attention);
  if (model.positions != Positions::Rotary || other.positions != Positions::Rotary) {
    take(&M::rotary_pct, &M::rotary_base, &M::rotary_scaling);
    model.sliding_window.rotary_base = other.sliding_window.rotary_base;
    model.sliding_window.rotary_scaling = other.sliding_window.rotary_scaling;
  }
  return model;
}

// Adds the settings that differ, as a Baton config spells them.
void add_differences(const std::string& key, const Json& ours, const Json& theirs,
                     std::vector<std::string>& lines) {
  if (ours.is_object()) {
    for (const auto& [name, value] : ours.get_ref<const Json::object_t&>())
      add_differences(key + "." + name, value, theirs.is_object() ? theirs.value(name, Json()) : Json(),
                      lines);
  } else if (!theirs.is_null() && ours != theirs) {
    lines.push_back(fmt::format("{} {}", key, quote(theirs)));
  } else if (theirs.is_null() && key.ends_with("layers")) {
    lines.push_back("no " + key);
  }
}

Json model_json(const ModelConfig& model) { return Json::parse(to_json({.model = model})).at("model"); }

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

// The family whose model_type the config has, or that is the language model of that type.
const ModelFamily& family_of(const ConfigReader& config) {
  const Json& type = *config.find("model_type");
  std::vector<std::string_view> known;
  for (const ModelFamily& family : model_families()) {
    if (!family.transformers) continue;
    const std::optional<HfMultimodal>& multimodal = family.transformers->multimodal;
    if (type == family.name || (multimodal && type == multimodal->model_type)) return family;
    known.push_back(family.name);
    if (multimodal) known.push_back(multimodal->model_type);
  }
  config.refuse("model_type", fmt::format("Baton reads {}", fmt::join(known, ", ")));
}

}  // namespace

std::optional<ModelConfig> read_hf_config(const std::filesystem::path& folder, const Notify& notify) {
  const std::string file = folder / kHfConfigName;
  if (!is_taken(file)) return std::nullopt;
  const Json json = read_json_object(file);
  const ConfigReader whole(json, file + ": ", notify);
  if (!whole.has("model_type")) return std::nullopt;
  const ModelFamily& family = family_of(whole);
  const bool is_multimodal = json["model_type"] != family.name;
  const ConfigReader config = is_multimodal ? whole.section("text_config") : whole;
  refuse_other_maths(whole);
  refuse_other_maths(config);

  const HfArchitecture& architecture = *family.transformers;
  ModelConfig model = read_model(family, config);
  check_sizes(architecture, model, config, file);
  if (has_experts(architecture.defaults)) check_experts(architecture, model, config);
  if (is_multimodal) {
    whole.read("tie_word_embeddings", model.tie_embeddings);
    whole.notice("model_type",
                 fmt::format("Baton takes only the language model out of this multimodal one. The vision "
                             "tower is left out, and an export is a {}",
                             family.name));
  }
  return model;
}

bool is_multimodal_folder(const std::filesystem::path& folder, const ModelFamily& family) {
  return family.transformers->multimodal &&
         read_json_object(folder / kHfConfigName)["model_type"] != family.name;
}

// A family can express the model if writing its config.json and reading that back gives the same maths.
const ModelFamily& choose_export_family(const ModelConfig& original) {
  const ModelConfig model = spelled_out(original);
  const ModelFamily* chosen = nullptr;
  const ModelFamily* nearest = nullptr;
  std::vector<std::string> needs;
  for (const ModelFamily& family : model_families()) {
    if (!family.transformers || has_experts(family.transformers->defaults) != has_experts(model)) continue;
    std::vector<std::string> lines;
    if (family.transformers->heads_divide_hidden_size && model.hidden_size % model.num_attention_heads != 0)
      lines.emplace_back("model.hidden_size to be a multiple of model.num_attention_heads");
    // LongRoPE's lists would not fit another rotary width, and reading them would fail.
    ModelConfig written = model;
    if (model.rotary_pct != 1 && !family.transformers->rotary.partial)
      written.rotary_scaling = written.sliding_window.rotary_scaling = {};
    const Json config = write_model(family, written);
    const ModelConfig expressed =
        with_neutral_fields_of(model, spelled_out(read_model(family, ConfigReader(config, ""))));
    if (expressed == model && lines.empty()) {
      if (!chosen || family.name == model.type) chosen = &family;
      continue;
    }
    add_differences("model", model_json(model), model_json(expressed), lines);
    if (!nearest || lines.size() < needs.size()) {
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
  Json config = write_model(family, spelled_out(model));
  for (const char* key : {"dtype", "torch_dtype"}) config[key] = kTorchNames[static_cast<size_t>(format)];
  // transformers' default attention leaves out the soft cap, and in transformers 4 also the other two.
  if (model.attention_softcap > 0 || !model.scale_attention || model.scale_attention_by_layer)
    config["_attn_implementation"] = "eager";
  write_common_keys(tokens, config);
  // Without the key, the architecture's default would apply, which may be outside this vocabulary.
  if (family.transformers->has_padding_id) config.emplace("pad_token_id", nullptr);
  if (model.padding_id >= 0) config["pad_token_id"] = model.padding_id;
  return json_file_text(config);
}

std::string hf_generation_config_text(const HfTokenIds& tokens) {
  Json config;
  write_common_keys(tokens, config);
  return json_file_text(config);
}

}  // namespace baton
