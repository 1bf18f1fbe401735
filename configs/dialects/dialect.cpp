#include "configs/dialects/dialect.h"

#include <algorithm>

#include "base/wording.h"

namespace baton {
namespace {

std::vector<Setting> take_matching(SettingTree& tree, std::string_view name) {
  if (name.ends_with(".*")) return tree.take_section(name.substr(0, name.size() - 2));
  std::vector<Setting> taken;
  if (auto setting = tree.take(name)) taken.push_back(std::move(*setting));
  return taken;
}

// A section is off if its own "enabled" is false. Without that key, it is off if all those inside it are
// false.
bool is_switched_off(const std::vector<Setting>& settings, const std::string& section) {
  const auto own = std::ranges::find(settings, section + ".enabled", &Setting::key);
  if (own != settings.end()) return own->json == "false";
  const auto is_switch = [](const Setting& setting) { return setting.key.ends_with(".enabled"); };
  const auto is_on = [&](const Setting& setting) { return is_switch(setting) && setting.json != "false"; };
  return std::ranges::any_of(settings, is_switch) && std::ranges::none_of(settings, is_on);
}

void supersede(SettingTree& tree, const DialectFiles& files, std::string_view name, std::string_view native) {
  if (const Setting* setting = tree.find(name); setting != nullptr && files.hold(*setting)) {
    const Setting* decider = tree.find(native);
    if (decider != nullptr && decider->json == setting->json) {
      tree.notices.no_effect(*setting);
    } else {
      tree.notices.overruled(*setting, fmt::format("because GPT-NeoX goes by \"{}\" instead", native));
    }
  }
  tree.take_if([&](const Setting& setting) {
    return setting.key == name && (files.hold(setting) || setting.json == "null");
  });
  tree.rename(name, native);
}

void dispose(SettingTree& tree, const ForeignKeys& row, std::string_view name) {
  const std::vector<std::string_view> harmless = split_at(row.harmless, ' ');
  const std::vector<Setting> settings = take_matching(tree, name);
  const std::string section(name.substr(0, name.rfind(".*")));
  const bool switched_off = is_switched_off(settings, section);

  for (const Setting& setting : settings) {
    if (std::ranges::count(harmless, setting.json) > 0) continue;
    if (row.handling == KeyHandling::Hint) {
      tree.notices.no_effect(setting);
    } else if (switched_off) {
      if (!setting.key.ends_with(".enabled"))
        tree.notices.no_effect(setting, fmt::format("because {} is not enabled", section));
    } else if (name != section) {
      throw missing_feature(setting, row.text,
                            fmt::format("Remove the section (or add --set {}=null)", section));
    } else {
      throw missing_feature(setting, row.text,
                            harmless.empty() ? setting.removal()
                                             : fmt::format("Set it to {1}, as with --set {0}={1}",
                                                           setting.spelling, harmless[0]));
    }
  }
}

}  // namespace

bool DialectFiles::hold(const Setting& setting) const {
  return std::ranges::count(files, setting.layer, &Setting::layer) > 0;
}

std::string DialectFiles::names() const {
  std::vector<std::string> origins;
  origins.reserve(files.size());
  for (const Setting& file : files) origins.push_back(file.origin);
  return listed(origins, "and");
}

bool DialectFiles::define_model(const SettingTree& tree) const {
  const std::vector<Setting>& all = tree.all();
  const auto first = std::ranges::find(all, "model.num_layers", &Setting::key);
  return first != all.end() && hold(*first);
}

std::vector<std::string_view> Dialect::key_names() const {
  std::vector<std::string_view> names;
  for (const ForeignKeys& row : keys) {
    for (const std::string_view key : split_at(row.names, ' ')) names.push_back(key);
  }
  return names;
}

void Dialect::apply(SettingTree& tree, const DialectFiles& files) const {
  for (const ForeignKeys& row : keys) {
    for (const std::string_view key : split_at(row.names, ' ')) {
      if (row.handling == KeyHandling::Renamed) tree.rename(key, row.text);
      if (row.handling == KeyHandling::Superseded) supersede(tree, files, key, row.text);
    }
  }
  if (translate != nullptr) translate(tree, files);
  for (const ForeignKeys& row : keys) {
    if (row.handling != KeyHandling::Hint && row.handling != KeyHandling::Missing) continue;
    for (const std::string_view key : split_at(row.names, ' ')) dispose(tree, row, key);
  }
}

InputError missing_feature(const Setting& setting, std::string_view feature, std::string_view advice) {
  return InputError("{} is {}, but this version of Baton does not have {}. {}.", setting.where(),
                    excerpt(setting.json), feature, advice);
}

}  // namespace baton
