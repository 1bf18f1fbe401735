#include "data/formats/jsonl.h"

#include <simdjson.h>

#include <cstdlib>
#include <vector>

#include "base/error.h"

namespace baton {
namespace {

namespace ondemand = simdjson::ondemand;

static_assert(JsonlParser::kPadding >= simdjson::SIMDJSON_PADDING);
constexpr int kMaxDepth = 256;
constexpr size_t kMaxMembers = 4096;  // Of an object that is read. Finding a member takes a linear search.

// Scraped text holds halves of surrogate pairs; they become U+FFFD.
constexpr bool kReplaceSurrogates = true;

std::string_view first_token(ondemand::value& value) {
  const std::string_view token = value.raw_json_token();
  return token.substr(0, token.find_last_not_of(" \t\r\n") + 1);
}

nlohmann::ordered_json read_scalar(ondemand::value& value, std::string_view token) {
  if (token == "null") return nullptr;
  if (token == "true" || token == "false") return token == "true";
  if (token == "NaN" || token == "Infinity" || token == "-Infinity")  // Python writes these.
    return std::strtod(std::string(token).c_str(), nullptr);
  if (int64_t integer = 0; value.get_int64().get(integer) == simdjson::SUCCESS) return integer;
  return value.get_double().value();
}

// Reads a value into `out`. Without `out` it only checks the syntax, because the parser looks at nothing that
// it is not asked for, and a line that is broken anywhere should be reported. Returns whether the value is a
// string, list or object that is not empty.
bool read_value(ondemand::value value, int depth, nlohmann::ordered_json* out) {
  if (depth > kMaxDepth) throw InputError("it nests more than {} levels deep.", kMaxDepth);
  const std::string_view token = first_token(value);
  size_t children = 0;
  if (token == "{") {
    if (out != nullptr) *out = nlohmann::ordered_json::object();
    for (ondemand::field field : value.get_object()) {
      if (++children > kMaxMembers && out != nullptr)
        throw InputError("one of its objects has more than {} members.", kMaxMembers);
      auto* member = out != nullptr ? &(*out)[field.unescaped_key(kReplaceSurrogates).value()] : nullptr;
      read_value(field.value(), depth + 1, member);
    }
  } else if (token == "[") {
    if (out != nullptr) *out = nlohmann::ordered_json::array();
    for (auto element : value.get_array()) {
      ++children;
      read_value(element.value(), depth + 1, out != nullptr ? &out->emplace_back() : nullptr);
    }
  } else if (!token.starts_with('"')) {
    nlohmann::ordered_json scalar = read_scalar(value, token);
    if (out != nullptr) *out = std::move(scalar);
  } else if (out != nullptr) {
    *out = value.get_string(kReplaceSurrogates).value();
  } else {
    value.get_raw_json_string().value();  // Or a colon after it would make it pass for a key.
  }
  return children > 0 || (token.starts_with('"') && token.size() > 2);
}

const char* explain(simdjson::error_code code) {
  switch (code) {
    case simdjson::UTF8_ERROR:
      return "it is not UTF-8";
    case simdjson::UNCLOSED_STRING:
      return "a string is not closed";
    case simdjson::UNESCAPED_CHARS:
      return "a string holds a control character that is not escaped";
    case simdjson::STRING_ERROR:
      return "a string holds a bad escape";
    case simdjson::INCOMPLETE_ARRAY_OR_OBJECT:
      return "it does not end with its closing brace";
    case simdjson::TRAILING_CONTENT:
      return "more follows the closing brace";
    default:
      return "a value, comma, colon or quote is missing or out of place";
  }
}

}  // namespace

struct JsonlParser::State {
  std::function<bool(std::string_view)> is_wanted;
  ondemand::parser parser;
  std::vector<JsonField> fields;

  void read(std::string_view line) {
    fields.clear();
    ondemand::document document = parser.iterate(line.data(), line.size(), line.size() + kPadding);
    for (ondemand::field member : document.get_object()) {
      JsonField& field = fields.emplace_back();
      field.name = member.unescaped_key(kReplaceSurrogates);
      const std::string_view token = first_token(member.value());
      const bool wanted = is_wanted(field.name);
      field.is_null = token == "null";
      if (wanted && token.starts_with('"')) {
        field.text = member.value().get_string(kReplaceSurrogates).value();
        field.has_content = !field.text->empty();
      } else {
        field.has_content = read_value(member.value(), 1, wanted ? &field.value : nullptr);
      }
    }
    if (!document.at_end()) throw simdjson::simdjson_error(simdjson::TRAILING_CONTENT);
  }
};

JsonlParser::JsonlParser(std::function<bool(std::string_view)> is_wanted)
    : state_(std::make_unique<State>(std::move(is_wanted))) {}
JsonlParser::~JsonlParser() = default;

std::optional<std::span<JsonField>> JsonlParser::parse(std::string_view line) {
  if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);  // Joined files keep their byte-order marks.
  const size_t first = line.find_first_not_of(" \t\r");
  if (first == std::string_view::npos) return std::nullopt;
  if (line[first] != '{') {
    throw InputError(
        "it is not a JSON object: it begins with {:?}. A record looks like {{\"text\": \"...\"}}.",
        line.substr(first, 24));
  }
  try {
    state_->read(line);
    return state_->fields;
  } catch (const simdjson::simdjson_error& error) {
    throw InputError("it is not valid JSON: {}. Each line of JSONL must hold one whole record.",
                     explain(error.error()));
  }
}

std::optional<nlohmann::ordered_json> parse_nested_json(std::string_view text) try {
  const simdjson::padded_string padded(text);
  ondemand::parser parser;
  ondemand::document document = parser.iterate(padded);
  nlohmann::ordered_json value;
  read_value(document.get_value(), 1, &value);
  return document.at_end() ? std::optional(std::move(value)) : std::nullopt;
} catch (const simdjson::simdjson_error&) {
  return std::nullopt;
}

}  // namespace baton
