#pragma once

// Parses the JSON text of a record into its fields. What they mean is decided in data/records/record.h.

#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace baton {

// The names of the fields that a config can choose, and how to choose among them.
struct RecordFields {
  std::string text;
  std::string prompt;
  std::string completion;
  bool text_before_pair = false;  // In a record that has both text and a prompt with its completion.
  bool text_before_chat = false;  // In one that has both text and a conversation.
  std::span<const std::string_view> only = {};  // For records that are not training data, all their fields.
};

// Only a field that was asked for has its `text` or `value` read.
struct JsonField {
  std::string_view name;
  bool is_null = false;
  bool has_content = false;  // It is a string, a list or an object, and not an empty one.
  std::optional<std::string_view> text;
  nlohmann::ordered_json value;  // If it is no string.
};

// One for each thread.
class JsonlParser {
 public:
  // The parser may read, but does not use, this many bytes after the end of a line.
  static constexpr size_t kPadding = 64;

  explicit JsonlParser(std::function<bool(std::string_view name)> is_wanted);
  ~JsonlParser();

  // Nothing for a blank line. The result lasts until the next call. Throws an InputError that says what is
  // wrong; the caller knows where.
  std::optional<std::span<JsonField>> parse(std::string_view line);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Parses a list or an object that a record holds as a string. Nothing if `text` is not the JSON of one.
std::optional<nlohmann::ordered_json> parse_nested_json(std::string_view text);

}  // namespace baton
