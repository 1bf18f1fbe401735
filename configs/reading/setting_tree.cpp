#include "configs/reading/setting_tree.h"

#include <algorithm>

#include "base/wording.h"

namespace baton {

std::string Notices::Group::sentence() const {
  return fmt::format("{}: {} {} no effect {}.", origin, listed(keys, "and"),
                     keys.size() == 1 ? "has" : "have", why);
}

void Notices::join(std::vector<Group>& groups, const Setting& setting, std::string why) {
  if (setting.implied) return;
  const std::string key = fmt::format("\"{}\"", excerpt(setting.spelling));
  for (Group& group : groups) {
    if (group.origin != setting.origin || group.why != why) continue;
    if (std::ranges::find(group.keys, key) == group.keys.end()) group.keys.push_back(key);
    return;
  }
  groups.push_back({setting.origin, std::move(why), {key}});
}

void Notices::add(std::string line) { lines_.push_back(std::move(line)); }

void Notices::overruled(const Setting& setting, std::string why) {
  join(overruled_, setting, std::move(why));
}

void Notices::no_effect(const Setting& setting, std::string why) { join(unused_, setting, std::move(why)); }

void Notices::send(const Notify& notify, const Notify& notify_last) const {
  if (!notify) return;
  for (const Group& group : overruled_) notify(group.sentence());
  for (const std::string& line : lines_) notify(line);
  std::string unused;
  for (const Group& group : unused_) unused += (unused.empty() ? "" : " ") + group.sentence();
  if (!unused.empty()) notify_last(unused);
}

const Setting* SettingTree::find(std::string_view key) const {
  int hidden_below = 0;
  for (const Setting& setting : settings_) {
    if (setting.json == "null" && (setting.key == key || is_inside(key, setting.key))) {
      hidden_below = std::max(hidden_below, setting.layer);
    }
  }
  const auto rank = [](const Setting& setting) { return std::pair(!setting.implied, setting.layer); };
  const Setting* winner = nullptr;
  for (const Setting& setting : settings_) {
    if (setting.key != key || setting.json == "null" || setting.layer < hidden_below) continue;
    if (winner == nullptr || rank(setting) >= rank(*winner)) winner = &setting;
  }
  return winner;
}

bool SettingTree::stated(std::string_view key) const {
  const Setting* setting = find(key);
  return setting != nullptr && !setting->implied;
}

std::string SettingTree::where(std::string_view key) const {
  return stated(key) ? find(key)->where() : fmt::format("\"{}\"", key);
}

std::optional<Setting> SettingTree::take(std::string_view key) {
  std::optional<Setting> winner;
  if (const Setting* found = find(key)) winner = *found;
  std::erase_if(settings_, [&](const Setting& setting) { return setting.key == key; });
  return winner;
}

std::vector<Setting> SettingTree::take_section(std::string_view section) {
  std::vector<Setting> winners;
  for (const Setting& setting : settings_) {
    if (is_inside(setting.key, section) && find(setting.key) == &setting) winners.push_back(setting);
  }
  std::erase_if(settings_, [&](const Setting& setting) { return is_inside(setting.key, section); });
  return winners;
}

std::optional<Setting> SettingTree::take_value(std::string_view key, std::string_view json) {
  std::optional<Setting> winner;
  if (const Setting* found = find(key); found != nullptr && found->json == json) winner = *found;
  std::erase_if(settings_,
                [&](const Setting& setting) { return setting.key == key && setting.json == json; });
  return winner;
}

std::vector<Setting> SettingTree::take_if(const std::function<bool(const Setting&)>& chosen) {
  std::vector<Setting> taken;
  std::ranges::copy_if(settings_, std::back_inserter(taken), chosen);
  std::erase_if(settings_, chosen);
  return taken;
}

void SettingTree::rename(std::string_view from, std::string_view to) {
  for (Setting& setting : settings_) {
    if (setting.key == from) setting.key = to;
  }
}

void SettingTree::set(Setting source, std::string_view key, std::string_view json) {
  source.key = key;
  source.json = json;
  add(std::move(source));
}

void SettingTree::imply(Setting source, std::string_view key, std::string_view json) {
  source.implied = true;
  source.spelling = key;
  set(std::move(source), key, json);
}

void SettingTree::refuse_conflicts() const {
  for (const Setting& setting : settings_) {
    const Setting* winner = find(setting.key);
    if (winner == nullptr || setting.implied || setting.json == "null" || setting.layer != winner->layer)
      continue;
    if (setting.json != winner->json) {
      throw InputError("{} and \"{}\" disagree: they set {} to {} and to {}. Keep one of them.",
                       setting.where(), winner->spelling, setting.key, excerpt(setting.json),
                       excerpt(winner->json));
    }
  }
}

}  // namespace baton
