#include "configs/reading/document.h"

#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/wording.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

class SyntaxError : public InputError {
 public:
  using InputError::InputError;
};

// Finds what the library would accept or describe badly, before any value is built.
class Checker : public nlohmann::json_sax<Json> {
 public:
  Checker(std::string_view text, const std::string& origin) : text_(text), origin_(origin) {}

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_object(size_t) override { return open(); }
  bool start_array(size_t) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    Level& level = levels_.back();
    level.path = level.prefix + name;
    if (!level.keys.insert(name).second) {
      throw InputError("{}: \"{}\" is given twice. Keep one of them.", origin_, excerpt(level.path));
    }
    if (level.keys.size() > kMostConfigKeys || level.path.size() > kLongestKey) {
      throw InputError("{}: a config has at most {} keys of at most {} characters. Is this a data file?",
                       origin_, kMostConfigKeys, kLongestKey);
    }
    return true;
  }

  bool parse_error(size_t position, const std::string&, const Json::exception& error) override {
    const std::string_view before = text_.substr(0, std::max<size_t>(position, 1) - 1);
    const size_t line = std::ranges::count(before, '\n') + 1;
    const size_t column = before.size() - (before.rfind('\n') + 1) + 1;
    std::string_view cause = error.what();
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash != std::string_view::npos ? dash + 3 : cause.find("] ") + 2);
    throw SyntaxError("{}: line {}, column {}: this is not valid JSON: {}.", origin_, line, column,
                      excerpt(cause.substr(0, cause.find("; last read"))));
  }

 private:
  static constexpr size_t kLongestKey = 1000;

  struct Level {
    std::string prefix;
    std::string path;  // Of the key being read.
    std::set<std::string> keys;
  };

  bool open() {
    if (std::ssize(levels_) >= kDeepestConfigNesting) {
      throw InputError("{}: values nest deeper than {} levels. Is this a config?", origin_,
                       kDeepestConfigNesting);
    }
    Level level;
    if (!levels_.empty())
      level.prefix = levels_.back().path.empty() ? levels_.back().prefix : levels_.back().path + '.';
    levels_.push_back(std::move(level));
    return true;
  }

  bool close() {
    levels_.pop_back();
    return true;
  }

  std::string_view text_;
  const std::string& origin_;
  std::vector<Level> levels_;
};

Json parse_json(const std::string& text, const std::string& origin) {
  Checker checker(text, origin);
  Json::sax_parse(text, &checker);
  return Json::parse(text);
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

void flatten(const std::string& prefix, const Json& section, const IsValue& is_value, Entries& entries) {
  for (const auto& [name, value] : section.get_ref<const Json::object_t&>()) {
    if (entries.size() > kMostConfigKeys) return;
    const std::string key = prefix + name;
    if (value.is_object() && !value.empty() && !is_value(key)) {
      flatten(key + '.', value, is_value, entries);
    } else {
      entries.emplace_back(key, value.dump());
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
  flatten("", document, is_value, entries);
  if (entries.size() > kMostConfigKeys) {
    throw InputError("{}: a config has at most {} keys. Is this a data file?", origin, kMostConfigKeys);
  }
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

bool has_yaml_name(std::string_view origin) {
  const std::string name = lower_case(origin);
  return name.ends_with(".yml") || name.ends_with(".yaml");
}

Entries parse_document(std::string_view bytes, const std::string& origin, const IsValue& is_value) {
  const std::string text = decode_config_text(bytes, origin);
  const std::string strict = blank_json_extras(text);
  const size_t first = strict.find_first_not_of(" \t\n");
  if (first == std::string::npos) {
    throw InputError("{}: this config is empty. `baton init` writes one to start from.", origin);
  }

  const auto read_yaml = [&] {
    return entries_of(parse_json(yaml_to_json(text, origin), origin), origin, is_value);
  };
  try {
    return entries_of(parse_json(strict, origin), origin, is_value);
  } catch (const SyntaxError& not_json) {
    if (lower_case(origin).ends_with(".json")) throw;
    if (has_yaml_name(origin) || strict[first] != '{') return read_yaml();
    try {
      return read_yaml();  // A pipe has no name to go by.
    } catch (const InputError&) {
      throw not_json;
    }
  }
}

Entries parse_override(std::string_view key, std::string_view value, const IsValue& is_value) {
  const std::string origin = "--set " + excerpt(key);
  if (std::ranges::count(key, '.') >= kDeepestConfigNesting)
    throw InputError("{}: this is not a key.", origin);
  json_string(key, "--set");  // Throws for bad text, which would otherwise end up in a message.
  Json document;
  try {
    at_dotted(document, key) = parse_json(std::string(value), origin);
  } catch (const SyntaxError&) {
    at_dotted(document, key) = Json::parse(json_string(value, origin));
  }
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
