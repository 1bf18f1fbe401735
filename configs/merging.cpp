#include "configs/merging.h"

#include <algorithm>
#include <set>

#include "base/wording.h"
#include "configs/dialects/dialect.h"
#include "configs/keys/keys.h"
#include "configs/reading/document.h"
#include "configs/reading/unknown_keys.h"

namespace baton {
namespace {

struct Layer {
  std::string origin;
  Entries entries;
};

Entries read_override(std::string_view text, const Keys& keys, const IsValue& is_value) {
  const size_t equals = text.find('=');
  const std::string_view name = text.substr(0, equals);
  if (equals == std::string_view::npos || split_at(name, '.').empty()) {
    throw InputError("--set {}: write it as KEY=VALUE, such as --set pipeline.stages=2.", excerpt(text));
  }
  // The shell has removed the quotes of --set output_dir="2024", which is still meant as text.
  const std::string_view value = text.substr(equals + 1);
  const Key* key = keys.find(name);
  const bool is_text = key != nullptr && std::holds_alternative<std::string*>(key->field);
  if (is_text && value != "null" && !value.starts_with('"'))
    return {{std::string(name), json_string(value, fmt::format("--set {}", name))}};
  return parse_override(name, value, is_value);
}

std::string_view top_of(std::string_view key) { return key.substr(0, key.find('.')); }

// JSON has no comments, so people write them as keys.
bool is_comment(std::string_view key) {
  return std::ranges::any_of(split_at(key, '.'), [](std::string_view part) {
    return part.starts_with('_') || part.starts_with('#') || part.starts_with("//");
  });
}

// GPT-NeoX takes dashes for underscores at the top level, and hands one section on to DeepSpeed.
std::string neox_key(std::string key) {
  std::replace(key.begin(), key.begin() + std::ssize(top_of(key)), '-', '_');
  return is_inside(key, "deepspeed_extra_args") ? key.substr(key.find('.') + 1) : key;
}

// The dialect of a file, or null if it is Baton's or DeepSpeed's. A JSON file needs two foreign keys to count
// as foreign, because a single one is more likely a native key in the wrong place.
const Dialect* dialect_of(const Layer& file, const std::vector<std::string_view>& common_names) {
  std::set<std::string> tops;
  for (const auto& [key, json] : file.entries) tops.emplace(top_of(neox_key(key)));
  for (const char* native : {"model", "data", "output_dir", "init_from"}) {
    if (tops.contains(native)) return nullptr;
  }
  for (const std::string_view name : common_names) tops.erase(std::string(top_of(name)));

  const Dialect* best = nullptr;
  int64_t most = has_yaml_name(file.origin) ? 0 : 1;
  for (const Dialect* dialect : {&neox_dialect(), &early_neox_dialect()}) {
    const std::vector<std::string_view> names = dialect->key_names();
    const int64_t count = std::ranges::count_if(
        tops, [&](std::string_view top) { return std::ranges::count(names, top, top_of) > 0; });
    if (count > most) std::tie(most, best) = std::pair(count, dialect);
  }
  return best;
}

// The one foreign dialect among the files, or null. Its keys may then be used in every layer.
const Dialect* find_foreign(const std::vector<Layer>& layers,
                            const std::vector<std::string_view>& common_names, DialectFiles& files) {
  const Dialect* foreign = nullptr;
  for (int number = 0; number < std::ssize(layers); ++number) {
    const Layer& layer = layers[number];
    const Dialect* dialect = dialect_of(layer, common_names);
    if (dialect == nullptr) continue;
    if (foreign != nullptr && dialect != foreign) {
      throw InputError(
          "{} is a config of {}, but {} is one of {}. They cannot be combined: give one of them.",
          files.last().origin, foreign->name, layer.origin, dialect->name);
    }
    foreign = dialect;
    files.files.push_back({.origin = layer.origin, .layer = number});
  }
  return foreign;
}

}  // namespace

SettingTree merge_layers(const std::vector<ConfigText>& files, const std::vector<std::string>& overrides) {
  Config unused;
  const Keys keys(unused);
  const IsValue is_value = [&](std::string_view name) { return keys.find(name) != nullptr; };
  std::vector<Layer> layers;
  layers.reserve(files.size() + overrides.size());
  for (const ConfigText& file : files)
    layers.push_back({file.origin, parse_document(file.bytes, file.origin, is_value)});

  std::vector<std::string_view> names;
  for (const Key& key : keys) names.push_back(key.name);
  std::vector<const Dialect*> dialects;
  const auto add_dialect = [&](const Dialect& dialect) {
    dialects.insert(dialects.begin(), &dialect);  // It runs first, as it may produce the others' keys.
    std::ranges::copy(dialect.key_names(), std::back_inserter(names));
  };
  add_dialect(deepspeed_dialect());
  DialectFiles foreign_files;
  const Dialect* foreign = find_foreign(layers, names, foreign_files);
  if (foreign != nullptr) add_dialect(*foreign);

  for (const std::string& text : overrides) layers.push_back({"--set", read_override(text, keys, is_value)});
  SettingTree tree;
  for (int number = 0; number < std::ssize(layers); ++number) {
    for (const auto& [key, json] : layers[number].entries) {
      if (key == "$schema") continue;  // For editors.
      Setting setting{foreign == &neox_dialect() ? neox_key(key) : key, json, layers[number].origin, key,
                      number};
      if (is_comment(key)) {
        tree.notices.no_effect(setting);
      } else {
        tree.add(std::move(setting));
      }
    }
  }

  refuse_unknown_keys(tree, names);
  tree.refuse_conflicts();
  for (const Dialect* dialect : dialects) dialect->apply(tree, foreign_files);
  tree.refuse_conflicts();
  return tree;
}

}  // namespace baton
