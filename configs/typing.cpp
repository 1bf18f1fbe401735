#include "configs/typing.h"

#include <algorithm>

#include "base/wording.h"
#include "configs/keys/keys.h"
#include "configs/keys/rules.h"
#include "configs/models/family.h"

namespace baton {
namespace {

void read_settings(const SettingTree& tree, bool has_base, Config& config) {
  for (const Key& key : Keys(config)) {
    const Setting* setting = tree.find(key.name);
    if (setting == nullptr) continue;
    const bool from_base = has_base && (is_inside(key.name, "model") || key.name == "data.tokenizer");
    if (!(setting->implied && from_base)) read_field(*setting, key.field, key.range);
  }
}

// The defaults of the model and optimizer types that the settings choose.
Config chosen_defaults(const SettingTree& tree, const std::optional<ModelConfig>& base) {
  Config chosen;
  read_settings(tree, base.has_value(), chosen);
  Config defaults{.model = model_defaults(base ? base->type : chosen.model.type)};
  defaults.optimizer = optimizer_defaults(chosen.optimizer.type);
  const bool has_adapters = chosen.model.lora.enabled() || (base && base->lora.enabled());
  if (base)
    defaults.optimizer.lr = fine_tuning_rate(chosen.optimizer.type) * (has_adapters ? kLoraRateFactor : 1);
  return defaults;
}

// Refuses a parameter that the chosen optimizer or scheduler does not take. It is ignored instead if a later
// file or --set replaced both the type and its parameters.
void refuse_parameter(const Setting& setting, const Condition& unmet, const SettingTree& tree,
                      const Keys& keys) {
  const std::string section = setting.key.substr(0, setting.key.find('.'));
  const std::string params = section + ".params";
  const Setting* type = tree.find(section + ".type");
  const auto comes_with_type = [&](const Setting& other) {
    return other.layer == type->layer && other.key.starts_with(params);
  };
  if (type != nullptr && type->layer > setting.layer && std::ranges::any_of(tree.all(), comes_with_type))
    return;

  std::vector<std::string> taken;
  for (const Key& key : keys) {
    if (is_inside(key.name, params) && !(key.unmet() && key.unmet()->strict))
      taken.emplace_back(key.name.substr(params.size() + 1));
  }
  throw InputError(
      "{} is not a parameter of the {} {}, which takes {}. {}, or change the type: it applies if {}.",
      setting.where(), section, keys.find(section + ".type")->json(),
      taken.empty() ? "none" : listed(taken, "and"), setting.removal(), unmet.text);
}

// Keys without effect go back to their defaults, so that two configs that mean the same are equal.
void drop_unused(const SettingTree& tree, Config& defaults, Config& config, Notices& notices) {
  const Keys keys(config);
  const Keys default_keys(defaults);
  for (size_t i = 0; i < keys.size(); ++i) {
    const Condition* unmet = keys[i].unmet();
    if (unmet == nullptr) continue;
    if (tree.stated(keys[i].name)) {
      const Setting& setting = *tree.find(keys[i].name);
      if (unmet->strict) refuse_parameter(setting, *unmet, tree, keys);
      notices.no_effect(setting, "unless " + unmet->text);
    }
    read_field({.json = field_json(default_keys[i].field)}, keys[i].field);
  }
}

void report_automatic(const SettingTree& tree, Config& config, Notices& notices) {
  const Keys keys(config);
  std::vector<std::string> values;
  for (size_t i = 0; i < tree.automatic.size(); ++i) {
    const Setting& setting = tree.automatic[i];
    const Key& key = *keys.find(setting.key);
    values.push_back(key.json() == "null" ? fmt::format("{} ({})", key.name,
                                                        key.default_text.empty() ? "none" : key.default_text)
                                          : fmt::format("{} {}", key.name, key.json()));
    if (i + 1 < tree.automatic.size() && tree.automatic[i + 1].origin == setting.origin) continue;
    notices.add(fmt::format("{}: \"auto\" gives {}. State a value to change one.", setting.origin,
                            listed(values, "and")));
    values.clear();
  }
}

}  // namespace

Config type_settings(const SettingTree& tree, const Notify& notify, const std::optional<ModelConfig>& base,
                     ModelSection section, const Notify& notify_last) {
  Config defaults = chosen_defaults(tree, base);
  Config config = defaults;
  if (base) config.model = *base;
  read_settings(tree, base.has_value(), config);
  config.data.tokenizer_error = tree.tokenizer_error;

  Notices notices = tree.notices;
  const ModelConfig& model = config.model;
  const bool has_model =
      model.num_layers + model.hidden_size + model.num_attention_heads + model.seq_length > 0;
  if (has_model || section == ModelSection::Required) apply_model_rules(config.model, tree, base);
  apply_lora_rules(config, tree, base, notices);
  apply_run_rules(config, tree, notices);
  drop_unused(tree, defaults, config, notices);
  report_automatic(tree, config, notices);
  notices.send(notify, notify_last ? notify_last : notify);
  return config;
}

}  // namespace baton
