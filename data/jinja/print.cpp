#include "data/jinja/print.h"

#include <cmath>
#include <string>

#include "data/jinja/operators.h"
#include "data/jinja/strings.h"

namespace baton::jinja {
namespace {

std::string number_text(Value number) {
  if (number.is(Kind::Int)) return fmt::to_string(number.integer());
  if (number.is(Kind::LargeInt)) return fmt::to_string(static_cast<uint64_t>(number.integer()));
  if (std::isnan(number.real())) return "nan";
  // fmt chooses the digits and the notation as Python does, but writes a whole number with no point.
  const std::string text = fmt::to_string(number.real());
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

void append_quoted(StringBuilder& builder, Value string) {
  const auto has = [&](char c) { return string.view().find(c) != std::string_view::npos; };
  const std::string_view quote = has('\'') && !has('"') ? "\"" : "'";
  builder.append(quote);
  append_substituted(builder, string, [&](char32_t code) -> std::optional<std::string> {
    if (code == '\\' || code == static_cast<char32_t>(quote[0]))
      return std::string{'\\', static_cast<char>(code)};
    if (code == '\n') return "\\n";
    if (code == '\r') return "\\r";
    if (code == '\t') return "\\t";
    if (is_printable(code)) return std::nullopt;
    const auto number = static_cast<uint32_t>(code);
    if (number < 0x100) return fmt::format("\\x{:02x}", number);
    return number < 0x10000 ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
  });
  builder.append(quote);
}

void append_repr(Runtime& runtime, StringBuilder& builder, Value value) {
  const Runtime::Level level(runtime);
  runtime.step(4);
  if (value.is(Kind::Undefined)) {
    builder.append("Undefined");
  } else if (value.is(Kind::None)) {
    builder.append("None");
  } else if (value.is(Kind::Bool)) {
    builder.append(truthy(value) ? "True" : "False");
  } else if (value.is_number()) {
    builder.append(number_text(value));
  } else if (value.is_string()) {
    runtime.step(value.size());
    append_quoted(builder, value);
  } else if (value.is(Kind::List) || value.is(Kind::Tuple)) {
    builder.append(value.is(Kind::List) ? "[" : "(");
    for (const Value& item : value.items()) {
      if (&item != value.items().data()) builder.append(", ");
      append_repr(runtime, builder, item);
    }
    builder.append(value.is(Kind::List) ? "]" : value.size() == 1 ? ",)" : ")");
  } else if (value.is(Kind::Dict) || value.is(Kind::Namespace)) {
    builder.append(value.is(Kind::Dict) ? "{" : "<Namespace {");
    for (const Entry& entry : value.object<Dict>().entries) {
      if (&entry != value.object<Dict>().entries.data) builder.append(", ");
      append_repr(runtime, builder, entry.key);
      builder.append(": ");
      append_repr(runtime, builder, entry.value);
    }
    builder.append(value.is(Kind::Dict) ? "}" : "}>");
  } else {
    throw InputError("printing a value of type {} is not supported", type_name(value));
  }
}

class JsonPrinter {
 public:
  JsonPrinter(Runtime& runtime, const JsonStyle& style)
      : runtime_(runtime), style_(style), builder_(runtime) {}

  void print(Value value, int depth) {
    const Runtime::Level level(runtime_);
    runtime_.step(4);
    if (value.is_string()) {
      print_string(value);
    } else if (value.is(Kind::List) || value.is(Kind::Tuple)) {
      print_container("[]", value.items(), depth, [&](Value item) { print(item, depth + 1); });
    } else if (value.is(Kind::Dict)) {
      print_container("{}", ordered_entries(value.object<Dict>()), depth, [&](const Entry& entry) {
        print_string(entry.key.is_string() ? entry.key : make_string(runtime_, scalar(entry.key)));
        builder_.append(style_.key_separator);
        print(entry.value, depth + 1);
      });
    } else {
      builder_.append(scalar(value));
    }
  }

  Value finish() const { return builder_.finish(); }

 private:
  static std::string scalar(Value value) {
    if (value.is(Kind::None)) return "null";
    if (value.is(Kind::Bool)) return truthy(value) ? "true" : "false";
    if (!value.is_number()) wrong_type(value, "be written as JSON");
    if (std::isnan(value.real())) return "NaN";
    if (std::isinf(value.real())) return value.real() < 0 ? "-Infinity" : "Infinity";
    return number_text(value);
  }

  Array<Entry> ordered_entries(const Dict& dict) {
    if (!style_.sort_keys) return dict.entries;
    Array<Entry> sorted;
    sorted.append(runtime_, dict.entries);
    std::ranges::stable_sort(sorted, [&](Value a, Value b) { return less(runtime_, a, b); }, &Entry::key);
    return sorted;
  }

  void print_string(Value string) {
    runtime_.step(string.size() / 4);
    builder_.append("\"");
    append_substituted(builder_, string, [&](char32_t code) -> std::optional<std::string> {
      if (code >= ' ' && code != '"' && code != '\\' && (code < 0x7F || !style_.ensure_ascii))
        return std::nullopt;
      const size_t at = std::u32string_view(U"\"\\\n\r\t\b\f").find(code);
      if (at != std::u32string_view::npos) return std::string{'\\', "\"\\nrtbf"[at]};
      const auto number = static_cast<uint32_t>(code);
      if (number < 0x10000) return fmt::format("\\u{:04x}", number);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((number - 0x10000) >> 10),
                         0xDC00 + (number & 0x3FF));
    });
    builder_.append("\"");
  }

  template <typename Items, typename Print>
  void print_container(std::string_view brackets, const Items& items, int depth, Print print_item) {
    builder_.append(brackets.substr(0, 1));
    bool first = true;
    for (const auto& item : items) {
      if (!first) builder_.append(style_.item_separator);
      first = false;
      new_line(depth + 1);
      print_item(item);
    }
    if (!first) new_line(depth);
    builder_.append(brackets.substr(1));
  }

  void new_line(int depth) {
    if (!style_.indent) return;
    builder_.append("\n");
    builder_.append_copies(*style_.indent, depth);
  }

  Runtime& runtime_;
  const JsonStyle& style_;
  StringBuilder builder_;
};

}  // namespace

Value to_repr(Runtime& runtime, Value value) {
  StringBuilder builder(runtime);
  append_repr(runtime, builder, value);
  return builder.finish();
}

Value to_json(Runtime& runtime, Value value, const JsonStyle& style) {
  JsonPrinter printer(runtime, style);
  printer.print(value, 0);
  return printer.finish();
}

}  // namespace baton::jinja
