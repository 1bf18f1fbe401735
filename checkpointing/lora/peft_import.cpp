#include "checkpointing/lora/peft_import.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "checkpointing/huggingface/config_reader.h"
#include "checkpointing/huggingface/mapped_tensors.h"
#include "checkpointing/lora/peft_layout.h"
#include "configs/lora.h"
#include "configs/models/family.h"
#include "configs/settings.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// Baton reads these keys, or they do not change what a trained adapter computes. Any other must be off.
constexpr std::string_view kKnownKeys[] = {"auto_mapping",
                                           "base_model_name_or_path",
                                           "bias",
                                           "ensure_weight_tying",
                                           "eva_config",
                                           "exclude_modules",
                                           "fan_in_fan_out",
                                           "inference_mode",
                                           "init_lora_weights",
                                           "layers_pattern",
                                           "layers_to_transform",
                                           "lora_alpha",
                                           "lora_dropout",
                                           "megatron_core",
                                           "modules_to_save",
                                           "peft_type",
                                           "peft_version",
                                           "qalora_group_size",
                                           "r",
                                           "revision",
                                           "runtime_config",
                                           "target_modules",
                                           "task_type",
                                           "use_rslora"};

constexpr std::string_view kMergeAdvice =
    "Merge the adapter with peft's merge_and_unload, and use the model that it gives";

std::string string_at(const ConfigReader& config, std::string_view key, std::string fallback = {}) {
  const Json* value = config.find(key);
  if (value != nullptr && !value->is_string()) config.refuse(key, "it must be a string");
  return value != nullptr ? value->get<std::string>() : std::move(fallback);
}

void refuse_other_methods(const ConfigReader& config) {
  const auto refuse = [&](std::string_view key) {
    config.refuse(key, fmt::format("Baton has plain LoRA, which lacks that. {}", kMergeAdvice));
  };
  if (string_at(config, "peft_type", "LORA") != "LORA") refuse("peft_type");
  if (string_at(config, "task_type", "CAUSAL_LM") != "CAUSAL_LM")
    config.refuse("task_type", "Baton has only CAUSAL_LM");
  if (string_at(config, "bias", "none") != "none") refuse("bias");
  // The other ways to start, such as PiSSA and LoftQ, change the base.
  if (const Json* start = config.find("init_lora_weights"); start != nullptr && !start->is_boolean() &&
                                                            *start != "gaussian" && *start != "eva" &&
                                                            *start != "orthogonal")
    refuse("init_lora_weights");
  for (const auto& [key, value] : config.object().items()) {
    if (std::ranges::count(kKnownKeys, key) == 0 && !value.empty() && value != false) refuse(key);
  }
}

// The folder's tensors by their names in the language model.
StoredTensors read_adapter(const fs::path& folder, const ModelConfig& model) {
  if (!is_taken(folder / kPeftWeightsName)) {
    throw InputError(
        "{} has no {}. Baton does not read a pickled adapter_model.bin; peft's save_pretrained converts one.",
        folder.string(), kPeftWeightsName);
  }
  const std::optional<HfArchitecture>& architecture = model_family(model.type).transformers;
  StoredTensors tensors;
  for (const StoredTensor& tensor : read_safetensors_header(PosixReader(folder / kPeftWeightsName)).tensors) {
    std::optional name = tensor.name.substr(tensor.name.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0);
    if (architecture && architecture->multimodal)
      name = name_in_language_model(*name, *architecture->multimodal);
    // With a resized vocabulary, peft also writes the two copies that a saved module holds.
    const auto is_copy = [&](std::string_view part) { return name->find(part) != std::string::npos; };
    if (name && !is_copy(".original_module.") && !is_copy(".modules_to_save."))
      tensors.emplace(*name, tensor);
  }
  return tensors;
}

// The names in target_modules that match something, as peft allows. Nothing if that key does not settle the
// matter, because it is a pattern or other keys narrow it.
std::vector<std::string> listed_targets(const ConfigReader& config, const std::vector<NamedModule>& modules) {
  const Json* targets = config.find("target_modules");
  if (targets == nullptr || !targets->is_array() || config.has("layers_to_transform") ||
      config.has("exclude_modules"))
    return {};
  std::vector<std::string> names;
  for (const Json& target : *targets) {
    if (!target.is_string()) config.refuse("target_modules", "it must be a list of names");
    const auto matches = [&](const NamedModule& module) {
      return module.is_adaptable && is_target(module.name, target.get<std::string>());
    };
    if (std::ranges::any_of(modules, matches)) names.push_back(target);
  }
  return names;
}

void refuse_other_modules(const fs::path& folder, const StoredTensors& tensors,
                          const std::vector<NamedModule>& modules, const std::set<std::string>& adapted,
                          const std::set<std::string>& saved) {
  for (const auto& [name, tensor] : tensors) {
    const std::string module = name.substr(0, name.find(".lora_"));
    if (module == name || adapted.contains(module) || saved.contains(module)) continue;
    throw InputError(
        "{} adapts {}, which is not a linear layer of a block of its base, or is an expert. Check the base. "
        "{}.",
        folder.string(), quote(module), kMergeAdvice);
  }
  for (const NamedModule& module : modules) {
    if (!saved.contains(module.name)) continue;
    for (const NamedModule& other : modules) {
      if (other.baton_name != module.baton_name || saved.contains(other.name)) continue;
      throw InputError("{} saves {} whole but not {}, and Baton keeps the two in one matrix. {}.",
                       folder.string(), module.name, other.short_name(), kMergeAdvice);
    }
  }
}

// The model as it was trained, if Baton wrote the folder.
std::optional<ModelConfig> recorded_model(const fs::path& folder) {
  const fs::path file = folder / kPeftBaseRecordName;
  if (!is_taken(file)) return std::nullopt;
  return stored_config(read_json_object(file)["config"].dump(), file).model;
}

// Takes the size of the vocabulary from them. peft gives each saved module a copy of its own, so a tied pair
// stays tied only if both hold the same values.
void follow_saved_embeddings(const StoredTensors& tensors, const std::vector<NamedModule>& modules,
                             ModelConfig& model) {
  const auto saved = [&](std::string_view baton_name) -> const StoredTensor* {
    const auto found =
        tensors.find(std::ranges::find(modules, baton_name, &NamedModule::baton_name)->name + ".weight");
    return found != tensors.end() && found->second.shape.size() == 2 ? &found->second : nullptr;
  };
  const StoredTensor* embedding = saved("embedding.tokens");
  const StoredTensor* head = saved("head.output");
  if (embedding == nullptr && head == nullptr) return;
  model.vocab_size = (embedding != nullptr ? embedding : head)->shape.front();
  if (embedding == nullptr || head == nullptr || !same_values(*embedding, *head))
    model.tie_embeddings = false;
}

}  // namespace

std::optional<BaseRecord> read_peft_base(const fs::path& folder) {
  const fs::path file = folder / kPeftConfigName;
  if (!is_taken(file)) return std::nullopt;
  const Json json = read_json_object(file);
  const ConfigReader config(json, file.string() + ": ");
  refuse_other_methods(config);
  BaseRecord base{.name = string_at(config, "base_model_name_or_path"),
                  .hub_commit = string_at(config, "revision")};
  if (const fs::path record = folder / kPeftBaseRecordName; is_taken(record)) {
    const Json recorded = read_json_object(record);
    base.weights_digest = string_at(ConfigReader(recorded, record.string() + ": "), "weights_digest");
  }
  return base;
}

ModelConfig read_peft_model(const fs::path& folder, const ModelConfig& base) {
  const fs::path file = folder / kPeftConfigName;
  const Json json = read_json_object(file);
  const ConfigReader config(json, file.string() + ": ");
  ModelConfig model = recorded_model(folder).value_or(base);
  LoraConfig& lora =
      model.lora = {.r = 8, .alpha = 8, .base_dtype = model.lora.base_dtype};  // peft's defaults.
  config.read("r", lora.r);
  config.read("lora_alpha", lora.alpha);
  config.read("lora_dropout", lora.dropout);
  config.read("use_rslora", lora.use_rslora);
  if (lora.r > kMaxLoraRank) config.refuse("r", fmt::format("it must be at most {}", kMaxLoraRank));
  if (lora.alpha <= 0) config.refuse("lora_alpha", "it must be above 0");
  if (lora.dropout < 0 || lora.dropout >= 1)
    config.refuse("lora_dropout", "it must be at least 0, and below 1");

  const StoredTensors tensors = read_adapter(folder, base);
  const std::vector<NamedModule> modules = named_modules(base);
  const std::vector<std::string> listed = listed_targets(config, modules);
  std::set<std::string> adapted;
  std::set<std::string> saved;
  for (const NamedModule& module : modules) {
    if (tensors.contains(module.name + ".weight")) {
      saved.insert(module.name);
    } else if (module.is_adaptable &&
               (tensors.contains(module.name + ".lora_A.weight") ||
                std::ranges::any_of(listed, std::bind_front(is_target, module.name)))) {
      adapted.insert(module.name);
    }
  }
  refuse_other_modules(folder, tensors, modules, adapted, saved);
  if (adapted.empty()) throw InputError("{} holds no adapter.", (folder / kPeftWeightsName).string());

  lora.target_modules = shortest_names(modules, adapted);
  lora.modules_to_save = shortest_names(modules, saved);
  if (std::ssize(adapted) == std::ranges::count(modules, true, &NamedModule::is_adaptable))
    lora.target_modules = {std::string(kAllLinear)};
  follow_saved_embeddings(tensors, modules, model);
  return model;
}

std::unique_ptr<TensorSource> open_peft_tensors(const fs::path& folder, const ModelConfig& model,
                                                const TensorShapes& shapes) {
  StoredTensors tensors = read_adapter(folder, model);
  if (model.tie_embeddings) tensors.erase(std::string(module_names(model).head));
  return map_tensors(folder, std::move(tensors), peft_tensors(model, shapes), shapes);
}

}  // namespace baton
