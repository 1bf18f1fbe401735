#pragma once

// Values as text: Python's str, repr and json.dumps.

#include <optional>
#include <string_view>

#include "data/jinja/value.h"

namespace baton::jinja {

Value to_repr(Runtime& runtime, Value value);

inline Value to_string(Runtime& runtime, Value value) {
  if (value.is_string()) return value;
  return value.is(Kind::Undefined) ? Value(Kind::String, nullptr) : to_repr(runtime, value);
}

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string_view> indent;
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
};

Value to_json(Runtime& runtime, Value value, const JsonStyle& style = {});

}  // namespace baton::jinja
