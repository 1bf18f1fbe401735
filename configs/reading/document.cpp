#include "configs/reading/document.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "base/json_check.h"
#include "base/wording.h"
#include "configs/reading/yaml.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kLongestKey = 1000;
constexpr JsonLimits kConfigLimits{.depth = kDeepestConfigNesting, .keys_per_object = kMostConfigKeys};

[[noreturn]] void refuse_syntax(const JsonFault& fault, std::string_view text, const std::string& origin) {
  const std::string_view before = text.substr(0, std::max<size_t>(fault.bytes_read, 1) - 1);
  const size_t line = std::ranges::count(before, '\n') + 1;
  const size_t column = before.size() - (before.rfind('\n') + 1) + 1;
  std::string_view cause = fault.description;
  if (const size_t dash = cause.find(" - "); dash != std::string_view::npos) cause.remove_prefix(dash + 3);
  throw InputError("{}: line {}, column {}: this is not valid JSON: {}.", origin, line, column,
                   excerpt(cause));
}

bool is_json(std::string_view text) {
  const std::optional<JsonFault> fault = find_json_fault(text, kConfigLimits);
  return !fault || fault->kind != JsonFault::Kind::Syntax;
}

// Returns nothing if the text is blank.
std::optional<Json> parse_json(std::string_view text, const std::string& origin) {
  if (text.find_first_not_of(" \t\n") == std::string_view::npos) return std::nullopt;
  const std::optional<JsonFault> fault = find_json_fault(text, kConfigLimits);
  if (!fault) return std::make_optional(Json::parse(text));
  switch (fault->kind) {
    case JsonFault::Kind::Syntax:
      refuse_syntax(*fault, text, origin);
    case JsonFault::Kind::RepeatedKey:
      refuse_repeated_key(origin, fault->keys);
    case JsonFault::Kind::TooDeep:
      throw InputError("{}: values nest deeper than {} levels. Is this a config?", origin,
                       kDeepestConfigNesting);
    default:
      refuse_config_keys(origin);
  }
}

std::optional<Json> parse_by_name(const std::string& text, const std::string& origin) {
  if (has_yaml_name(origin)) return parse_yaml(text, origin, "YAML");
  const std::string json = blank_json_extras(text);
  // A pipe has no name to go by, so its syntax has to decide.
  if (lower_case(origin).ends_with(".json") || is_json(json)) return parse_json(json, origin);
  return parse_yaml(text, origin, "JSON or YAML");
}

// 5e8 is how DeepSpeed configs write an integer.
void make_whole_numbers_integers(Json& value) {
  if (value.is_structured()) {
    for (Json& item : value) make_whole_numbers_integers(item);
  } else if (value.is_number_float()) {
    const double number = value;
    if (number == std::trunc(number) && std::abs(number) < 9e18) value = static_cast<int64_t>(number);
  }
}

void flatten(const std::string& prefix, const Json& section, const IsValue& is_value,
             const std::string& origin, Entries& entries) {
  for (const auto& [name, value] : section.get_ref<const Json::object_t&>()) {
    const std::string key = prefix + name;
    if (key.size() > kLongestKey) refuse_config_keys(origin);
    if (value.is_object() && !value.empty() && !is_value(key)) {
      flatten(key + '.', value, is_value, origin, entries);
    } else {
      entries.emplace_back(key, value.dump());
    }
    if (entries.size() > kMostConfigKeys) {
      throw InputError("{}: a config has at most {} keys. Is this a data file?", origin, kMostConfigKeys);
    }
  }
}

Entries entries_of(Json document, const std::string& origin, const IsValue& is_value) {
  if (!document.is_object()) {
    throw InputError("{}: a config is an object, like {{\"model\": {{...}}}}, but this holds {}.", origin,
                     document.is_null() ? "nothing" : excerpt(document.dump()));
  }
  make_whole_numbers_integers(document);
  Entries entries;
  flatten("", document, is_value, origin, entries);
  return entries;
}

Json& at_dotted(Json& root, std::string_view key) {
  Json* node = &root;
  for (const std::string_view name : split_at(key, '.')) node = &(*node)[std::string(name)];
  return *node;
}

// Like dump(2), but a list of plain values stays on one line.
void write_indented(const Json& value, const std::string& indent, std::string& text) {
  const bool plain =
      std::none_of(value.begin(), value.end(), [](const Json& item) { return item.is_object(); });
  if (!value.is_structured() || value.empty()) {
    text += value.dump();
    return;
  }
  const bool one_line = value.is_array() && plain;
  text += value.is_array() ? '[' : '{';
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (item != value.begin()) text += one_line ? ", " : ",";
    if (!one_line) text += '\n' + indent + "  ";
    if (value.is_object()) text += json_string(item.key()) + ": ";
    write_indented(*item, indent + "  ", text);
  }
  if (!one_line) text += '\n' + indent;
  text += value.is_array() ? ']' : '}';
}

}  // namespace

void refuse_repeated_key(const std::string& origin, const std::vector<std::string>& keys) {
  throw InputError("{}: \"{}\" is given twice. Keep one of them.", origin,
                   excerpt(fmt::to_string(fmt::join(keys, "."))));
}

void refuse_config_keys(const std::string& origin) {
  throw InputError("{}: a config has at most {} keys of at most {} characters. Is this a data file?", origin,
                   kMostConfigKeys, kLongestKey);
}

bool has_yaml_name(std::string_view origin) {
  const std::string name = lower_case(origin);
  return name.ends_with(".yml") || name.ends_with(".yaml");
}

Entries parse_document(std::string_view bytes, const std::string& origin, const IsValue& is_value) {
  std::optional<Json> document = parse_by_name(decode_config_text(bytes, origin), origin);
  if (!document) throw InputError("{}: this config is empty. `baton init` writes one to start from.", origin);
  return entries_of(std::move(*document), origin, is_value);
}

Entries parse_override(std::string_view key, std::string_view value, const IsValue& is_value) {
  const std::string origin = "--set " + excerpt(key);
  if (std::ranges::count(key, '.') >= kDeepestConfigNesting)
    throw InputError("{}: this is not a key.", origin);
  json_string(key, "--set");  // Throws for bad text, which would otherwise end up in a message.
  Json document;
  at_dotted(document, key) =
      is_json(value) ? *parse_json(value, origin) : Json::parse(json_string(value, origin));
  return entries_of(std::move(document), origin, is_value);
}

std::string write_document(const Entries& entries) {
  Json document = Json::object();
  for (const auto& [key, json] : entries) at_dotted(document, key) = Json::parse(json);
  std::string text;
  write_indented(document, "", text);
  return text + '\n';
}

std::string json_string(std::string_view text, std::string_view origin) {
  const Json value = std::string(text);
  try {
    return value.dump();
  } catch (const Json::type_error&) {
    throw InputError("{}: {} is not valid UTF-8. Write it in that encoding.", origin,
                     excerpt(value.dump(-1, ' ', false, Json::error_handler_t::replace)));
  }
}

}  // namespace baton
