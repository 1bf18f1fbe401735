// The keys of `lora`, and the rules among them.

#include <algorithm>

#include "base/wording.h"
#include "configs/keys/keys.h"
#include "configs/keys/rules.h"
#include "configs/lora.h"
#include "configs/names.h"

namespace baton {
namespace {

// Refuses a name that stands for none of `modules`, and lists the short names of those.
void require_matches(const SettingTree& tree, std::string_view key, const std::vector<std::string>& names,
                     const std::vector<NamedModule>& modules,
                     bool (*matches)(std::string_view, std::string_view)) {
  for (const std::string& name : names) {
    if (std::ranges::any_of(modules, [&](const NamedModule& module) { return matches(module.name, name); }))
      continue;
    std::vector<std::string> known;
    for (const NamedModule& module : modules) {
      std::string last = module.short_name();
      if (std::ranges::count(known, last) == 0) known.push_back(std::move(last));
    }
    throw InputError("{} has \"{}\", which matches no module that it can name. Use {}.", tree.where(key),
                     excerpt(name), listed(known, "or"));
  }
}

// A new token would otherwise keep its first embedding for good, and the model could never learn to say it.
void train_new_rows(ModelConfig& model, const std::vector<NamedModule>& modules, Notices& notices) {
  const LoraModules chosen(model);
  std::vector<std::string> added;
  for (const NamedModule& module : modules) {
    const bool has_rows = module.baton_name == "embedding.tokens" || module.baton_name == "head.output";
    if (has_rows && !chosen.trained_whole.contains(module.baton_name)) added.push_back(module.short_name());
  }
  if (added.empty()) return;
  model.lora.modules_to_save.insert(model.lora.modules_to_save.end(), added.begin(), added.end());
  notices.add(
      fmt::format("the run has tokens that the model may never have seen, so lora.modules_to_save gains {}.",
                  listed(added, "and")));
}

void require_work(const LoraModules& chosen, int64_t frozen_blocks, const SettingTree& tree) {
  if (chosen.adapted.empty())
    throw InputError("{} has all the target modules, so nothing is left to adapt. Shorten it.",
                     tree.where("lora.modules_to_save"));
  if (chosen.adapted.back().block < frozen_blocks)
    throw InputError("{} freezes every adapter. Lower it, or adapt later layers.",
                     tree.where("freeze.layers"));
}

// Whatever the adapter of init_from has trained must go on training, or the new checkpoints would lose it.
void require_continued(const LoraModules& chosen, const LoraModules& before, const SettingTree& tree) {
  if (std::ranges::equal(chosen.adapted, before.adapted, {}, &NamedModule::name, &NamedModule::name) &&
      std::ranges::includes(chosen.trained_whole, before.trained_whole))
    return;
  throw InputError(
      "{} chooses other modules than the adapter of \"init_from\" has. Remove the key, or export the merged "
      "model and start from that.",
      tree.where(tree.stated("lora.modules_to_save") ? "lora.modules_to_save" : "lora.target_modules"));
}

}  // namespace

void add_lora_keys(LoraConfig& lora, Keys& keys) {
  using enum Change::Effect;
  const Condition on{lora.enabled(), "lora.r is given"};
  keys.add("lora.r", &lora.r, Shape,
           "The rank of the adapters. It turns LoRA on, and the rest of the model is then frozen.")
      .within({1, kMaxLoraRank})
      .by_default("off, or that of the adapter in init_from");
  keys.add("lora.alpha", &lora.alpha, Numerics, "An adapter's output is scaled by alpha / r.")
      .within(kPositive)
      .by_default("r")
      .only_if(on);
  keys.add("lora.use_rslora", &lora.use_rslora, Numerics, "Scale by alpha / sqrt(r) instead.").only_if(on);
  keys.add("lora.dropout", &lora.dropout, Numerics, "Dropout on each adapter's input.")
      .within(kBelowOne)
      .only_if(on);
  keys.add("lora.target_modules", &lora.target_modules, Shape,
           "The blocks' linear layers to adapt, by transformers' names such as q_proj, or all-linear.")
      .within(kNonEmpty)
      .by_default("all-linear")
      .only_if(on);
  keys.add("lora.modules_to_save", &lora.modules_to_save, Shape,
           "Modules to train whole, such as embed_tokens, lm_head or norm.")
      .within(kNonEmpty)
      .only_if(on);
  keys.add("lora.base_dtype", choice(lora.base_dtype, kBaseDtypeNames), Numerics,
           "What the frozen weights are held in. auto is the compute precision. nf4 is for the blocks' "
           "matrices.")
      .only_if(on);
}

void apply_lora_rules(Config& config, const SettingTree& tree, const std::optional<ModelConfig>& base,
                      Notices& notices) {
  ModelConfig& model = config.model;
  LoraConfig& lora = model.lora;
  if (!lora.enabled()) return;
  if (model.num_layers == 0)
    throw InputError(
        "{} adapts the layers of a \"model\" section or of \"init_from\", and the config has neither.",
        tree.where("lora.r"));
  if (lora.alpha == 0) lora.alpha = static_cast<double>(lora.r);
  if (lora.target_modules.empty() && !tree.stated("lora.target_modules"))
    lora.target_modules = {std::string(kAllLinear)};
  if (lora.target_modules.empty())
    throw InputError("{} is empty. Name some modules, or {}.", tree.where("lora.target_modules"), kAllLinear);

  const std::vector<NamedModule> modules = named_modules(model);
  std::vector<NamedModule> linear = modules;
  std::erase_if(linear, [](const NamedModule& module) { return !module.is_adaptable; });
  require_matches(tree, "lora.target_modules", lora.target_modules, linear, is_target);
  require_matches(tree, "lora.modules_to_save", lora.modules_to_save, modules, names_module);

  const bool has_new_tokens = !config.data.add_tokens.empty() || config.data.chat_template == "chatml" ||
                              (base && model.vocab_size > base->vocab_size);
  if (has_new_tokens) train_new_rows(model, modules, notices);
  const LoraModules chosen(model);
  require_work(chosen, config.freeze.layers, tree);
  if (base && base->lora.enabled()) require_continued(chosen, LoraModules(*base), tree);
  if (model.moe.num_experts > 1)
    notices.add("lora adapts no expert and no router, so they stay as they are.");
  if (config.init_from.empty())
    notices.add("lora is on without init_from, so the frozen weights are random.");
}

}  // namespace baton
