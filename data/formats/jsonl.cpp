#include "data/formats/jsonl.h"

#include <simdjson.h>

#include "base/error.h"
#include "data/formats/field_list.h"

namespace baton {
namespace {

namespace json = simdjson::ondemand;

static_assert(JsonlParser::kPadding >= simdjson::SIMDJSON_PADDING);
constexpr int kMaxDepth = 256;

// Scraped text holds halves of surrogate pairs; they become U+FFFD.
constexpr bool kReplaceSurrogates = true;

// The parser looks only at what it is asked for, and a line that is broken anywhere should be reported.
void check_syntax(json::value value, int depth) {
  if (depth > kMaxDepth) throw InputError("it nests more than {} levels deep.", kMaxDepth);
  std::string_view token = value.raw_json_token();
  token = token.substr(0, token.find_last_not_of(" \t\r") + 1);
  if (token == "{") {
    for (json::field field : value.get_object()) check_syntax(field.value(), depth + 1);
  } else if (token == "[") {
    for (auto element : value.get_array()) check_syntax(element.value(), depth + 1);
  } else if (token.starts_with('"')) {
    value.get_raw_json_string().value();  // Or a colon after it would make it pass for a key.
  } else if (token != "true" && token != "false" && token != "null" && token != "NaN" &&
             token != "Infinity" && token != "-Infinity") {  // Python writes the last three.
    value.get_double().value();
  }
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

// A field that may hold text.
struct TextField {
  bool present = false;
  std::optional<std::string_view> string;

  std::string_view text(std::string_view name) const {
    if (!string) throw InputError("its field \"{}\" is not a string. Mend or remove the record.", name);
    return *string;
  }
};

}  // namespace

struct JsonlParser::State {
  RecordFields fields;
  json::parser parser;

  json::document open(std::string_view line) {
    return parser.iterate(line.data(), line.size(), line.size() + kPadding);
  }

  [[noreturn]] void refuse_fields(std::string_view line) {
    FieldList found;
    json::document document = open(line);
    for (json::field field : document.get_object())
      found.add(field.unescaped_key(kReplaceSurrogates).value());
    throw InputError(
        "it has no field \"{}\", nor both \"{}\" and \"{}\"; it has {}. Set data.text_field, or "
        "data.prompt_field and data.completion_field (for `baton eval`, --text-field and so on).",
        fields.text, fields.prompt, fields.completion, found.text());
  }

  TextRecord read(std::string_view line) {
    TextField text;
    TextField prompt;
    TextField completion;
    json::document document = open(line);
    for (json::field field : document.get_object()) {
      const std::string_view key = field.unescaped_key(kReplaceSurrogates);
      const bool wanted = key == fields.text || key == fields.prompt || key == fields.completion;
      TextField slot{.present = true};
      if (wanted && field.value().raw_json_token().starts_with('"')) {
        slot.string = field.value().get_string(kReplaceSurrogates).value();
      } else {
        check_syntax(field.value(), 1);
      }
      if (key == fields.text) text = slot;
      if (key == fields.prompt) prompt = slot;
      if (key == fields.completion) completion = slot;
    }
    if (!document.at_end()) throw simdjson::simdjson_error(simdjson::TRAILING_CONTENT);

    // A table saved as JSONL gives every record every column, with null in those that it does not use.
    const bool pair_wins = !text.string || (!fields.prefer_text && prompt.string && completion.string);
    if (prompt.present && completion.present && pair_wins) {
      return {prompt.text(fields.prompt), completion.text(fields.completion)};
    }
    if (!text.present) refuse_fields(line);
    return {.text = text.text(fields.text)};
  }
};

JsonlParser::JsonlParser(RecordFields fields) : state_(std::make_unique<State>(std::move(fields))) {}
JsonlParser::~JsonlParser() = default;

std::optional<TextRecord> JsonlParser::parse(std::string_view line) {
  if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);  // Joined files keep their byte-order marks.
  const size_t first = line.find_first_not_of(" \t\r");
  if (first == std::string_view::npos) return std::nullopt;
  if (line[first] != '{') {
    throw InputError(
        "it is not a JSON object: it begins with {:?}.{}", line.substr(first, 24),
        line[first] == '[' ? " To put an array's records on lines of their own: jq -c '.[]' FILE" : "");
  }
  try {
    return state_->read(line);
  } catch (const simdjson::simdjson_error& error) {
    throw InputError("it is not valid JSON: {}. Each line must hold one whole record.",
                     explain(error.error()));
  }
}

}  // namespace baton
