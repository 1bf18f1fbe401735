#include <yaml-cpp/emitfromevents.h>
#include <yaml-cpp/yaml.h>

#include <charconv>
#include <cmath>
#include <sstream>

#include "base/error.h"
#include "base/wording.h"
#include "configs/reading/document.h"

namespace baton {
namespace {

// A scalar is typed by its look unless it is quoted. The truth values are those of YAML 1.1, as in PyYAML.
std::string scalar_json(const YAML::Node& node, const std::string& origin) {
  const std::string& text = node.Scalar();
  if (node.Tag() == "!" || node.Tag().ends_with(":str")) return json_string(text, origin);
  const std::string lower = lower_case(text);
  if (lower == "true" || lower == "yes" || lower == "on") return "true";
  if (lower == "false" || lower == "no" || lower == "off") return "false";
  if (text == "None") return "null";

  std::string digits = text.substr(text.starts_with('+') ? 1 : 0);
  if (!digits.starts_with('_')) std::erase(digits, '_');
  const char* const end = digits.data() + digits.size();
  const auto reads_as = [&](auto& number) {
    const auto [rest, error] = std::from_chars(digits.data(), end, number);
    return error == std::errc() && rest == end;
  };
  if (uint64_t whole = 0; reads_as(whole)) return std::to_string(whole);
  if (double real = 0; reads_as(real) && std::isfinite(real)) return fmt::to_string(real);
  return json_string(text, origin);
}

// The limits are checked on the way, because aliases can make a short file endless.
void append_json(const YAML::Node& node, int depth, const std::string& origin, std::string& json) {
  if (depth > kDeepestConfigNesting || json.size() > 2 * kLargestConfigBytes) {
    throw InputError("{}: this YAML nests deeper than {} levels or expands past {} MiB. Is it a config?",
                     origin, kDeepestConfigNesting, 2 * kLargestConfigBytes >> 20);
  }
  if (!node.IsMap() && !node.IsSequence()) {
    json += node.IsScalar() ? scalar_json(node, origin) : "null";
    return;
  }
  json += node.IsMap() ? '{' : '[';
  const char* separator = "";
  for (const auto& item : node) {
    json += std::exchange(separator, ",");
    if (node.IsMap()) json += json_string(item.first.Scalar(), origin) + ':';
    append_json(node.IsMap() ? item.second : static_cast<const YAML::Node&>(item), depth + 1, origin, json);
  }
  json += node.IsMap() ? '}' : ']';
}

// YAML::Load stops after one document without a word, and YAML::LoadAll never returns on a stray comma.
void refuse_second_document(const std::string& text, const std::string& origin) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  YAML::Emitter emitter;
  struct Watcher : YAML::EmitFromEvents {
    using EmitFromEvents::EmitFromEvents;
    void OnDocumentStart(const YAML::Mark& mark) override { line = mark.line + 1; }
    int line = 0;
  } watcher(emitter);
  if (parser.HandleNextDocument(watcher) && parser.HandleNextDocument(watcher)) {
    throw InputError(
        "{}: line {}: more text follows the end of the config. Check the braces, or move it to a file of its "
        "own.",
        origin, watcher.line);
  }
}

}  // namespace

std::string yaml_to_json(const std::string& text, const std::string& origin) {
  try {
    refuse_second_document(text, origin);
    std::string json;
    append_json(YAML::Load(text), 0, origin, json);
    return json;
  } catch (const YAML::Exception& error) {
    throw InputError("{}: line {}, column {}: this is not valid YAML: {}.", origin, error.mark.line + 1,
                     error.mark.column + 1, excerpt(error.msg));
  }
}

}  // namespace baton
