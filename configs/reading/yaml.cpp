// Reads YAML into the same tree of values that the JSON reader builds, from the events of yaml-cpp's parser.

#include "configs/reading/yaml.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <charconv>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.h"
#include "base/wording.h"
#include "configs/reading/document.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kLargestExpansion = 2 * kLargestConfigBytes;

// An unquoted scalar gets its type from its spelling. The truth values are those of YAML 1.1, as in PyYAML.
Json plain_scalar(const std::string& text) {
  const std::string lower = lower_case(text);
  if (lower == "true" || lower == "yes" || lower == "on") return true;
  if (lower == "false" || lower == "no" || lower == "off") return false;
  if (text == "None") return nullptr;

  std::string digits = text.substr(text.starts_with('+') ? 1 : 0);
  if (!digits.starts_with('_')) std::erase(digits, '_');
  const char* const end = digits.data() + digits.size();
  const auto reads_as = [&](auto& number) {
    const auto [rest, error] = std::from_chars(digits.data(), end, number);
    return error == std::errc() && rest == end;
  };
  if (uint64_t whole = 0; reads_as(whole)) return whole;
  if (double real = 0; reads_as(real) && std::isfinite(real)) return real;
  return text;
}

// An alias copies an earlier value, so a short file can expand without bound. The limits on size and depth
// therefore apply to the tree as it grows, and not to the text.
class TreeBuilder final : public YAML::EventHandler {
 public:
  explicit TreeBuilder(const std::string& origin) : origin_(origin) {}

  std::optional<Json> document;

  void OnDocumentStart(const YAML::Mark& mark) override {
    if (!document) return;
    throw InputError(
        "{}: line {}: more text follows the end of the config. Check the braces, or move it to a file of its "
        "own.",
        origin_, mark.line + 1);
  }

  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t anchor) override { add_leaf({.anchor = anchor}); }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    json_string(text, origin_);  // Throws unless the text is UTF-8.
    const bool is_quoted = tag == "!" || tag.ends_with(":str");
    // YAML joins such a comment to the quoted key after it, and a key that starts with // would be ignored.
    if (!is_quoted && text.starts_with("//") && text.find('"') != std::string::npos) {
      throw InputError(
          "{}: line {}: a comment in YAML starts with #, not with //. Change it, or name the file *.json.",
          origin_, mark.line + 1);
    }
    add_leaf({.value = is_quoted ? Json(text) : plain_scalar(text), .spelling = text, .anchor = anchor});
  }

  void OnAlias(const YAML::Mark&, YAML::anchor_t anchor) override {
    const auto found = anchored_.find(anchor);
    if (found == anchored_.end()) refuse_size();  // The alias is inside the value that it names.
    Node copy = found->second;
    copy.anchor = YAML::NullAnchor;
    count(copy);
    add(std::move(copy));
  }

  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    open(Json::array(), anchor);
  }

  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    open(Json::object(), anchor);
  }

  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Node {
    Json value;
    std::string spelling;  // Of a scalar, for when it is used as a key.
    YAML::anchor_t anchor = YAML::NullAnchor;
    size_t bytes = 2;  // Roughly its size as JSON text.
    size_t depth = 0;
    std::optional<std::string> key;  // In an open map, the key whose value comes next.
  };

  [[noreturn]] void refuse_size() const {
    throw InputError("{}: this YAML nests deeper than {} levels or expands past {} MiB. Is it a config?",
                     origin_, kDeepestConfigNesting, kLargestExpansion >> 20);
  }

  void count(const Node& node) {
    bytes_ += node.bytes;
    if (bytes_ > kLargestExpansion || open_.size() + node.depth > size_t{kDeepestConfigNesting})
      refuse_size();
  }

  void add_leaf(Node node) {
    node.bytes += node.spelling.size();
    count(node);
    add(std::move(node));
  }

  void open(Json empty, YAML::anchor_t anchor) {
    Node node{.value = std::move(empty), .anchor = anchor, .depth = 1};
    count(node);
    open_.push_back(std::move(node));
  }

  void close() {
    Node node = std::move(open_.back());
    open_.pop_back();
    add(std::move(node));
  }

  // Puts a finished value into the map or sequence around it.
  void add(Node node) {
    if (node.anchor != YAML::NullAnchor) anchored_[node.anchor] = node;
    if (open_.empty()) {
      document.emplace(std::move(node.value));
      return;
    }
    Node& parent = open_.back();
    parent.bytes += node.bytes;
    parent.depth = std::max(parent.depth, node.depth + 1);
    if (parent.value.is_array()) {
      parent.value.push_back(std::move(node.value));
    } else if (parent.key) {
      parent.value[*parent.key] = std::move(node.value);
      parent.key.reset();
    } else {
      parent.key = std::move(node.spelling);
      check_new_key(parent);
    }
  }

  void check_new_key(const Node& map) const {
    if (map.value.size() == kMostConfigKeys) refuse_config_keys(origin_);
    if (!map.value.contains(*map.key)) return;
    std::vector<std::string> keys;
    for (const Node& node : open_) {
      if (node.key) keys.push_back(*node.key);
    }
    refuse_repeated_key(origin_, keys);
  }

  const std::string& origin_;
  std::vector<Node> open_;  // The maps and sequences that have begun and not ended, outermost first.
  std::map<YAML::anchor_t, Node> anchored_;
  size_t bytes_ = 0;
};

// The parser's own message does not name these two causes, and an editor shows neither.
std::string cause_of(const YAML::Exception& error, const std::string& text) {
  if (error.msg != YAML::ErrorMsg::MAP_VALUE) return excerpt(error.msg);
  std::istringstream lines(text);
  std::string line;
  for (int number = 1; number <= error.mark.line + 1 && std::getline(lines, line); ++number) {
    if (line.find(":\u00A0") != std::string::npos)
      return fmt::format("line {} has a no-break space after its colon. Type a plain space", number);
  }
  if (line.find('\t') < line.find_first_not_of(" \t")) return "the line is indented with a tab. Use spaces";
  return excerpt(error.msg);
}

}  // namespace

std::optional<Json> parse_yaml(const std::string& text, const std::string& origin, std::string_view format) {
  try {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    TreeBuilder builder(origin);
    if (parser.HandleNextDocument(builder)) parser.HandleNextDocument(builder);  // It refuses a second one.
    return std::move(builder.document);
  } catch (const YAML::Exception& error) {
    throw InputError("{}: line {}, column {}: this is not valid {}: {}.", origin, error.mark.line + 1,
                     error.mark.column + 1, format, cause_of(error, text));
  }
}

}  // namespace baton
