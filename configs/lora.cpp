#include "configs/lora.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "configs/models/family.h"

namespace baton {
namespace {

using Rows = ModuleName::Rows;

std::string adapter_of(const NamedModule& module) {
  constexpr const char* kParts[] = {"", ".query", ".key", ".value", ".gate", ".value"};  // By Rows.
  return module.baton_name + kParts[static_cast<size_t>(module.rows)];
}

void add_block_modules(const ModelConfig& model, const TensorNames& names, int64_t block,
                       std::vector<NamedModule>& modules) {
  for (const ModuleName& entry : names.modules) {
    const std::string_view own = entry.baton_name;
    const bool is_mlp = own.ends_with(".up") || own.ends_with(".down");
    if (!own.starts_with("blocks.") || own.find(".experts.") != own.npos || own.ends_with(".router"))
      continue;
    if (is_mlp && model.moe.in_block(block)) continue;
    // An MLP that is not gated has no gate, and its `up` is the whole matrix.
    const bool is_ungated = is_mlp && !is_gated(model.activation);
    if (is_ungated && entry.rows == Rows::FirstHalf) continue;
    modules.push_back({std::string(names.prefix) + fmt::format(fmt::runtime(entry.name), block),
                       fmt::format(fmt::runtime(own), block), entry.layout,
                       is_ungated ? Rows::All : entry.rows,
                       is_mlp || own.ends_with(".qkv") || own.ends_with(".out"), block});
  }
}

}  // namespace

std::string NamedModule::lora_a() const { return adapter_of(*this) + ".lora_A"; }
std::string NamedModule::lora_b() const { return adapter_of(*this) + ".lora_B"; }

const TensorNames& module_names(const ModelConfig& model) {
  const ModelFamily& family = model_family(model.type);
  return (family.transformers ? family : model_family("gpt_neox")).transformers->tensors;
}

std::vector<NamedModule> named_modules(const ModelConfig& model) {
  const TensorNames& names = module_names(model);
  std::vector<NamedModule> modules;
  for (const ModuleName& entry : names.modules) {
    if (!entry.baton_name.starts_with("blocks."))
      modules.push_back({std::string(names.prefix).append(entry.name), std::string(entry.baton_name)});
  }
  modules.push_back({std::string(names.head.substr(0, names.head.rfind('.'))), "head.output"});
  for (int64_t block = 0; block < model.num_layers; ++block) add_block_modules(model, names, block, modules);
  return modules;
}

bool names_module(std::string_view module, std::string_view name) {
  return module == name || (module.ends_with(name) && module[module.size() - name.size() - 1] == '.');
}

bool is_target(std::string_view module, std::string_view name) {
  return name == kAllLinear || names_module(module, name);
}

std::vector<std::string> shortest_names(const std::vector<NamedModule>& modules,
                                        const std::set<std::string>& chosen) {
  std::set<std::string> names;
  for (const NamedModule& module : modules) {
    const std::string name = module.short_name();
    if (!chosen.contains(module.name) || names.contains(name)) continue;
    // Older releases of peft match the end of a name even inside a word.
    const auto is_unwanted = [&](const NamedModule& other) {
      return other.name.ends_with(name) && !chosen.contains(other.name);
    };
    names.insert(std::ranges::any_of(modules, is_unwanted) ? module.name : name);
  }
  return {names.begin(), names.end()};
}

bool is_adapter_tensor(std::string_view name) {
  return name.ends_with(".lora_A") || name.ends_with(".lora_B");
}

LoraModules::LoraModules(const ModelConfig& model)
    : has_nf4_(model.lora.enabled() && model.lora.base_dtype == BaseDtype::Nf4) {
  const LoraConfig& lora = model.lora;
  if (!lora.enabled()) return;
  const std::vector<NamedModule> modules = named_modules(model);
  for (const NamedModule& module : modules) {
    if (std::ranges::any_of(lora.modules_to_save, std::bind_front(names_module, module.name)))
      trained_whole.insert(module.baton_name);
  }
  if (model.tie_embeddings &&
      (trained_whole.contains("head.output") || trained_whole.contains("embedding.tokens")))
    trained_whole.insert({"head.output", "embedding.tokens"});
  for (const NamedModule& module : modules) {
    if (module.is_adaptable && !trained_whole.contains(module.baton_name) &&
        std::ranges::any_of(lora.target_modules, std::bind_front(is_target, module.name)))
      adapted.push_back(module);
  }
}

bool LoraModules::trains(std::string_view parameter) const {
  return is_adapter_tensor(parameter) || trained_whole.contains(parameter.substr(0, parameter.rfind('.')));
}

bool LoraModules::quantizes(std::string_view parameter) const {
  constexpr std::string_view kMatrices[] = {".qkv.weight", ".out.weight", ".up.weight", ".down.weight"};
  return has_nf4_ && !trains(parameter) &&
         std::ranges::any_of(kMatrices, [&](std::string_view end) { return parameter.ends_with(end); });
}

}  // namespace baton
