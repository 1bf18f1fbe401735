#include "configs/reference.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/wording.h"
#include "configs/dialects/dialect.h"
#include "configs/keys/keys.h"
#include "configs/models/family.h"
#include "configs/names.h"
#include "configs/reading/document.h"

namespace baton {
namespace {

// The first key of each part of the reference.
constexpr std::pair<std::string_view, std::string_view> kHeadings[] = {
    {"model.type", "Model"},
    {"lora.r", "LoRA"},
    {"data.train", "Data"},
    {"init_from", "Run"},
    {"train_batch_size", "Batch"},
    {"gradient_clipping", "Optimizer"},
    {"scheduler.type", "Scheduler"},
    {"fp16.enabled", "Precision"},
    {"zero_optimization.stage", "Layout"},
    {"freeze.layers", "Freezing"},
    {"checkpoint.interval", "Checkpoints and stopping"},
    {"tensorboard.enabled", "Monitors"},
    {"device", "Machine"},
};

std::string table_row(const std::vector<std::string>& cells) {
  return fmt::format("| {} |\n", fmt::join(cells, " | "));
}

std::string table_head(const std::vector<std::string>& titles) {
  return table_row(titles) + table_row(std::vector<std::string>(titles.size(), "---"));
}

std::string code(std::string_view text) { return fmt::format("`{}`", text); }

std::string value_cell(const Key& key) {
  std::string json = key.json();
  std::erase(json, '"');
  return json == "null" ? "none" : code(json);
}

std::string meaning(const Key& key) {
  std::vector<std::string> conditions;
  conditions.reserve(key.conditions.size());
  for (const Condition& condition : key.conditions) conditions.push_back(condition.text);
  return conditions.empty() ? std::string(key.help)
                            : fmt::format("{} Only if {}.", key.help, fmt::join(conditions, ", and "));
}

// The keys whose default differs among `configs`, which differ in `selector`.
std::string defaults_table(std::string_view selector, std::vector<Config> configs) {
  const std::vector<Keys> columns(configs.begin(), configs.end());
  std::string table;
  for (size_t i = 0; i < columns[0].size(); ++i) {
    const Key& key = columns[0][i];
    std::vector<std::string> cells{code(key.name)};
    bool differs = false;
    for (const Keys& keys : columns) {
      cells.push_back(keys[i].unmet() != nullptr ? "" : value_cell(keys[i]));
      differs = differs || keys[i].json() != key.json();
    }
    if (differs && key.default_text.empty())
      table += key.name == selector ? table_head(cells) : table_row(cells);
  }
  return table;
}

std::string type_defaults() {
  std::vector<Config> models;
  models.reserve(model_family_names().size());
  for (const std::string_view type : model_family_names()) models.push_back({.model = model_defaults(type)});
  std::vector<Config> optimizers(kOptimizerNames.size());
  for (size_t i = 0; i < optimizers.size(); ++i)
    optimizers[i].optimizer = optimizer_defaults(static_cast<OptimizerType>(i));
  return fmt::format("\n## Defaults by type\n\n{}\n{}", defaults_table("model.type", models),
                     defaults_table("optimizer.type", optimizers));
}

// "`a.b`, `.c`, `d`": a key in the section of the one before it is shortened.
std::string names_cell(const ForeignKeys& row) {
  std::vector<std::string> names;
  std::string_view section;
  for (const std::string_view name : split_at(row.names, ' ')) {
    const size_t dot = name.rfind('.');
    const std::string_view own = dot == std::string_view::npos ? "" : name.substr(0, dot);
    names.push_back(code(!own.empty() && own == section ? name.substr(dot) : name));
    section = own;
  }
  return fmt::to_string(fmt::join(names, ", "));
}

std::string handling_text(const ForeignKeys& row) {
  const std::string unless =
      row.harmless.empty() ? "" : fmt::format(", unless {}", listed(split_at(row.harmless, ' '), "or"));
  switch (row.handling) {
    case KeyHandling::Renamed:
      return code(row.text);
    case KeyHandling::Superseded:
      return fmt::format("No effect in a file, as in GPT-NeoX, where {0} decides. With `--set` it is {0}.",
                         code(row.text));
    case KeyHandling::Translated:
      return std::string(row.text);
    case KeyHandling::Hint:
      return fmt::format("No effect{}: {}.", unless, row.text);
    case KeyHandling::Missing:
      break;
  }
  return fmt::format("Refused{}: needs {}.", unless, row.text);
}

// Collects a schema as dotted entries, opening each section when its first key arrives.
class Schema {
 public:
  Schema() {
    entries_ = {{"$schema", R"("http://json-schema.org/draft-07/schema#")"},
                {"title", R"("Baton config")"},
                {"type", R"("object")"},
                {"additionalProperties", "false"},
                {"patternProperties", std::string(kComments)},
                {"properties.$schema", R"({"type":"string"})"}};
  }

  // A name that is already described stays as it is.
  void add(std::string_view name, const std::string& members) {
    if (name.ends_with(".*")) name.remove_suffix(2);
    const std::string section = fmt::format(
        R"("type":["object","null"],"additionalProperties":false,"patternProperties":{})", kComments);
    std::string path;
    const std::vector<std::string_view> parts = split_at(name, '.');
    for (size_t i = 0; i < parts.size(); ++i) {
      path += fmt::format("{}properties.{}", i == 0 ? "" : ".", parts[i]);
      if (!paths_.insert(path).second) continue;
      entries_.emplace_back(path, '{' + (i + 1 == parts.size() ? members : section) + '}');
    }
  }

  std::string text() const { return write_document(entries_); }

 private:
  static constexpr std::string_view kComments = R"json({"^(_|#|//)":{}})json";

  Entries entries_;
  std::set<std::string> paths_;
};

}  // namespace

std::string config_schema_json() {
  Schema schema;
  Config defaults;
  for (const Key& key : Keys(defaults)) {
    const bool has_default = key.default_text.empty() && key.json() != "null";
    schema.add(key.name, fmt::format(R"("description":{},{}"anyOf":[{{{}}},{{"type":"null"}}])",
                                     json_string(meaning(key)),
                                     has_default ? fmt::format(R"("default":{},)", key.json()) : "",
                                     field_schema(key.field, key.range)));
  }
  for (const ForeignKeys& row : deepspeed_dialect().keys) {
    for (const std::string_view name : split_at(row.names, ' '))
      schema.add(name, R"("description":)" + json_string(handling_text(row)));
  }
  return schema.text();
}

std::string config_reference_markdown() {
  constexpr auto kOnResume = words("free", "notice", "refused");
  std::string page;
  Config defaults;
  for (const Key& key : Keys(defaults)) {
    for (const auto& [first, heading] : kHeadings) {
      if (key.name == first)
        page += fmt::format("\n## {}\n\n{}", heading,
                            table_head({"Key", "Value", "Default", "Meaning", "Change"}));
    }
    page += table_row({code(key.name), describe_field(key.field, key.range),
                       key.default_text.empty() ? value_cell(key) : std::string(key.default_text),
                       meaning(key), std::string(kOnResume.at(static_cast<size_t>(key.effect)))});
  }
  return page + type_defaults();
}

std::string foreign_keys_markdown() {
  std::string table = '\n' + table_head({"From", "Keys", "In Baton"});
  for (const Dialect* dialect : {&deepspeed_dialect(), &neox_dialect(), &early_neox_dialect()}) {
    for (const ForeignKeys& row : dialect->keys)
      table += table_row({std::string(dialect->name), names_cell(row), handling_text(row)});
  }
  return table;
}

}  // namespace baton
