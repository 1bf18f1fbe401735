// The filters of strings, numbers and any value. Those of sequences are in sequence_filters.cpp.

#include <charconv>
#include <cmath>

#include "data/jinja/builtins.h"
#include "data/jinja/format.h"
#include "data/jinja/operators.h"
#include "data/jinja/print.h"
#include "data/jinja/strings.h"

namespace baton::jinja {
namespace filters {
namespace {

Value subject(const Call& call) { return to_string(call.runtime, call.self); }

Value string(const Call& call) {
  call.bind(0);
  return subject(call);
}

Value safe(const Call& call) { return string(call).as(Kind::Markup); }

Value escape(const Call& call) {
  const Value text = string(call);
  call.runtime.step(text.size());
  return escape_html(call.runtime, text);
}

template <Case kCase>
Value recase(const Call& call) {
  return change_case(call.runtime, string(call), kCase);
}

Value or_default(const Call& call) {
  const auto [otherwise, boolean] = call.bind(0, "default_value", "boolean");
  const bool missing = call.self.is(Kind::Undefined) || (enabled(boolean) && !truthy(call.self));
  return missing ? otherwise.value_or(Value(Kind::String, nullptr)) : call.self;
}

Value trim(const Call& call) {
  const auto [characters] = call.bind(0, "chars");
  return strip(call.runtime, subject(call), Side::Both, call.text(characters));
}

Value replace_text(const Call& call) {
  const auto [old, replacement, count] = call.bind(2, "old", "new", "count");
  return replace(call.runtime, subject(call), to_string(call.runtime, *old).view(),
                 to_string(call.runtime, *replacement), call.integer(count, -1));
}

Value center(const Call& call) {
  const auto [width] = call.bind(0, "width");
  return pad(call.runtime, subject(call), call.integer(width, 80), Side::Both);
}

// An indentation is a string, or a number of spaces.
Value indentation(const Call& call, Value width) {
  return width.is_string() ? width
                           : pad(call.runtime, Value(Kind::String, nullptr), call.integer(width), Side::Left);
}

Value indent(const Call& call) {
  const auto [width, first, blank] = call.bind(0, "width", "first", "blank");
  Runtime& runtime = call.runtime;
  const Value margin = indentation(call, width.value_or(Value::integer(4)));
  const Value ended =
      calculate(runtime, Operator::Concatenate, call.string(call.self), Value::borrow(runtime, "\n"));
  const Array<Value> lines = split_lines(runtime, ended, false);
  StringBuilder builder(runtime);
  for (const Value& line : lines) {
    if (&line != lines.data) builder.append("\n");
    if (&line == lines.data ? enabled(first) : enabled(blank) || line.size() > 0) builder.append(margin);
    builder.append(line);
  }
  return builder.finish();
}

Value truncate(const Call& call) {
  const auto [limit, kill_words, end, leeway] = call.bind(0, "length", "killwords", "end", "leeway");
  Runtime& runtime = call.runtime;
  const Value ending = end ? call.string(*end) : Value::borrow(runtime, "...");
  const int64_t wanted = call.integer(limit, 255);
  if (wanted < length(runtime, ending)) throw InputError("'truncate' is given a length shorter than its end");
  if (length(runtime, call.self) - wanted <= call.integer(leeway, 5)) return call.self;
  Value kept = call.string(call.self);
  kept = kept.substring(0, byte_offset(kept.view(), wanted - length(runtime, ending)));
  if (!enabled(kill_words)) kept = *split(runtime, kept, " ", 1, Side::Right).data;
  return calculate(runtime, Operator::Add, kept, ending);
}

Value word_count(const Call& call) {
  std::string_view text = string(call).view();
  call.runtime.step(text.size());
  int64_t count = 0;
  for (bool inside = false; !text.empty();) {
    const CodePoint next = first_code_point(text);
    const bool word = is_letter(next.code) || is_digit(next.code) || next.code == '_';
    if (word && !inside) ++count;
    inside = word;
    text.remove_prefix(next.size);
  }
  return Value::integer(count);
}

Value format(const Call& call) {
  Runtime& runtime = call.runtime;
  Array<Value> values;
  values.append(runtime, call.positional);
  if (call.keywords.empty()) return format_percent(runtime, subject(call), Value::list(values, Kind::Tuple));
  if (values.size > 0) throw InputError("'format' takes either positional arguments or named ones");
  Dict* named = runtime.make(Dict{});
  named->entries.append(runtime, call.keywords);
  return format_percent(runtime, subject(call), Value(Kind::Dict, named));
}

// This is transformers' filter, which unlike Jinja's own keeps the order of keys and escapes no HTML.
Value json(const Call& call) {
  const auto [ensure_ascii, width, separators, sort_keys] =
      call.bind(0, "ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.ensure_ascii = enabled(ensure_ascii), .sort_keys = enabled(sort_keys)};
  if (width && !width->is(Kind::None)) {
    style.indent = indentation(call, *width).view();
    style.item_separator = ",";
  }
  if (separators && !separators->is(Kind::None)) {
    const std::span<Value> pair = elements(call.runtime, *separators);
    if (pair.size() != 2) throw InputError("'tojson' takes two separators");
    style.item_separator = call.string(pair[0]).view();
    style.key_separator = call.string(pair[1]).view();
  }
  return to_json(call.runtime, call.self, style);
}

// Reads a whole string as Python's int and float do.
template <typename Number, typename... Base>
std::optional<Number> read_number(Runtime& runtime, Value string, Base... base) {
  runtime.step(string.size());
  std::string text(strip(runtime, string, Side::Both).view());
  if (text.starts_with('_') || text.ends_with('_') || text.starts_with("+-")) return std::nullopt;
  std::erase(text, '_');
  Number number{};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), end, number, base...);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

std::optional<double> as_real(const Call& call) {
  if (call.self.is(Kind::Undefined)) wrong_type(call.self, "be made a number");
  if (call.self.is_string()) return read_number<double>(call.runtime, call.self);
  return call.self.is_number() ? std::optional(call.self.real()) : std::nullopt;
}

Value to_float(const Call& call) {
  const auto [otherwise] = call.bind(0, "default");
  const std::optional<double> number = as_real(call);
  return number ? Value::real(*number) : otherwise.value_or(Value::real(0));
}

Value to_int(const Call& call) {
  const auto [otherwise, base] = call.bind(0, "default", "base");
  if (call.self.is_integer()) return call.self.as(Kind::Int);
  if (const int64_t radix = call.integer(base, 10); call.self.is_string() && radix >= 2 && radix <= 36) {
    const std::string_view prefix = radix == 16 ? "0x" : radix == 8 ? "0o" : radix == 2 ? "0b" : "";
    const Value digits =
        call.self.substring(call.self.view().starts_with(prefix) ? prefix.size() : 0, call.self.size());
    if (const auto number = read_number<int64_t>(call.runtime, digits, static_cast<int>(radix))) {
      return Value::integer(*number);
    }
  }
  const std::optional<double> number = as_real(call);
  return number && std::isfinite(*number) ? truncate_to_integer(*number)
                                          : otherwise.value_or(Value::integer(0));
}

Value absolute(const Call& call) {
  call.bind(0);
  if (!call.self.is_number()) wrong_type(call.self, "have an absolute value");
  if (!call.self.is_integer()) return Value::real(std::abs(call.self.real()));
  return calculate(call.runtime, Operator::Multiply, call.self,
                   Value::integer(call.self.integer() < 0 ? -1 : 1));
}

Value round(const Call& call) {
  const auto [precision, method] = call.bind(0, "precision", "method");
  if (!call.self.is_number()) wrong_type(call.self, "be rounded");
  call.runtime.step(100);
  const int64_t digits = std::clamp<int64_t>(call.integer(precision), -300, 300);
  const std::string_view how = call.text(method).value_or("common");
  const double number = call.self.real();
  const double scale = std::pow(10.0, static_cast<double>(digits));
  if (how == "ceil") return Value::real(std::ceil(number * scale) / scale + 0.0);
  if (how == "floor") return Value::real(std::floor(number * scale) / scale + 0.0);
  if (how != "common") throw InputError("the method of 'round' must be common, ceil or floor");
  if (digits < 0) {
    const double unit = std::pow(10.0, static_cast<double>(-digits));
    const double rounded = std::nearbyint(number / unit) * unit;
    return call.self.is_integer() ? truncate_to_integer(rounded) : Value::real(rounded);
  }
  if (call.self.is_integer()) return call.self.as(Kind::Int);
  // Python rounds the exact decimal expansion, as printing does.
  const Value printed = make_string(call.runtime, fmt::format("{:.{}f}", number, digits));
  return Value::real(read_number<double>(call.runtime, printed).value_or(number));
}

constexpr NamedBuiltin kTable[] = {
    {"abs", absolute},
    {"capitalize", recase<Case::Capitalized>},
    {"center", center},
    {"d", or_default},
    {"default", or_default},
    {"e", escape},
    {"escape", escape},
    {"float", to_float},
    {"format", format},
    {"indent", indent},
    {"int", to_int},
    {"lower", recase<Case::Lower>},
    {"replace", replace_text},
    {"round", round},
    {"safe", safe},
    {"string", string},
    {"title", recase<Case::TitleFilter>},
    {"tojson", json},
    {"trim", trim},
    {"truncate", truncate},
    {"upper", recase<Case::Upper>},
    {"wordcount", word_count},
};

}  // namespace
}  // namespace filters

Builtin find_filter(std::string_view name) {
  const Builtin found = find_builtin(filters::kTable, name);
  return found != nullptr ? found : find_sequence_filter(name);
}

}  // namespace baton::jinja
