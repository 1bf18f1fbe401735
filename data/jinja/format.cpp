#include "data/jinja/format.h"

#include <charconv>

#include "base/wording.h"
#include "data/jinja/operators.h"
#include "data/jinja/print.h"
#include "data/jinja/strings.h"

namespace baton::jinja {
namespace {

// How to write one value.
struct FieldFormat {
  char fill = ' ';
  std::optional<Side> padded;  // By default a number is padded on the left, and all else on the right.
  bool plus = false;
  bool zeros = false;
  int width = 0;
  std::optional<int> precision;
  char type = 0;
};

[[noreturn]] void unsupported_format(std::string_view pattern) {
  throw InputError("the format '{}' is wrong, or is not supported", excerpt(pattern));
}

bool skip_char(std::string_view& text, char wanted) {
  if (!text.starts_with(wanted)) return false;
  text.remove_prefix(1);
  return true;
}

// Reads what the two syntaxes share: [+][0][width][.precision][type]
void read_field_format(std::string_view& text, FieldFormat& format) {
  const auto number = [&] {
    uint16_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc()) text.remove_prefix(end - text.data());
    return value;
  };
  format.plus = skip_char(text, '+');
  format.zeros = skip_char(text, '0');
  format.width = number();
  if (skip_char(text, '.')) format.precision = number();
  if (text.empty()) return;
  format.type = text[0];
  text.remove_prefix(1);
}

Value format_field(Runtime& runtime, Value value, FieldFormat format, std::string_view pattern) {
  const auto among = [&](std::string_view types) {
    return types.find(format.type) != std::string_view::npos;
  };
  const bool numeric = value.is_number() && format.type != 's';
  if (format.type == 0 && value.is(Kind::Int)) format.type = 'd';
  Value text;
  if (format.type == 's' ||
      (format.type == 0 && !(numeric && (format.precision || format.zeros || format.plus)))) {
    text = to_string(runtime, value);
    runtime.read(text.size());
    if (format.precision) text = text.substring(0, byte_offset(text.view(), *format.precision));
  } else {
    if (!among("dxXofeEgG") || (among("dxXo") && format.precision)) unsupported_format(pattern);
    if (among("dxXo") ? !value.is_integer() : !numeric) wrong_type(value, "be formatted as such a number");
    runtime.step(20 + format.width + format.precision.value_or(0));
    const std::string field =
        fmt::format("{{:{}{}{}{}}}", format.plus ? "+" : "",
                    format.zeros && format.width > 0 ? fmt::format("0{}", format.width) : "",
                    among("dxXo") ? "" : fmt::format(".{}", format.precision.value_or(6)), format.type);
    text = make_string(runtime, among("dxXo") ? fmt::format(fmt::runtime(field), value.integer())
                                              : fmt::format(fmt::runtime(field), value.real()));
  }
  const Side side = format.padded.value_or(numeric ? Side::Left : Side::Right);
  const std::string_view fill(&format.fill, 1);
  if (side == Side::Both) {  // Unlike str.center, a format always puts an odd space on the right.
    const int64_t size = length(runtime, text);
    text = pad(runtime, text, size + (format.width - size) / 2, Side::Left, fill);
  }
  return pad(runtime, text, format.width, side == Side::Left ? Side::Left : Side::Right, fill);
}

FieldFormat read_brace_format(std::string_view text, std::string_view pattern) {
  FieldFormat format;
  const auto aligns = [&](size_t at) {
    return at < text.size() && (text[at] == '<' || text[at] == '>' || text[at] == '^');
  };
  if (aligns(1)) {
    format.fill = text[0];
    text.remove_prefix(1);
  }
  if (aligns(0)) {
    format.padded = text[0] == '<' ? Side::Right : text[0] == '>' ? Side::Left : Side::Both;
    text.remove_prefix(1);
  }
  read_field_format(text, format);
  if (!text.empty()) unsupported_format(pattern);
  return format;
}

// Copies the pattern up to the next of `signs`, and moves `rest` there. Returns false at the pattern's end.
bool copy_until(StringBuilder& builder, Value pattern, std::string_view& rest, std::string_view signs) {
  const size_t begin = pattern.size() - rest.size();
  const size_t size = std::min(rest.find_first_of(signs), rest.size());
  builder.append(pattern.substring(begin, begin + size));
  rest.remove_prefix(size);
  return !rest.empty();
}

}  // namespace

Value format_percent(Runtime& runtime, Value pattern, Value arguments) {
  runtime.step(pattern.size());
  std::span<const Value> unused = arguments.is(Kind::Tuple) ? arguments.items() : std::span(&arguments, 1);
  StringBuilder builder(runtime);
  for (std::string_view rest = pattern.view(); copy_until(builder, pattern, rest, "%");) {
    rest.remove_prefix(1);
    if (skip_char(rest, '%')) {
      builder.append("%");
      continue;
    }
    const Value* value = nullptr;
    if (const size_t close = rest.starts_with('(') ? rest.find(')') : 0; close > 0 && close < rest.size()) {
      if (arguments.is(Kind::Dict)) value = arguments.object<Dict>().find(runtime, rest.substr(1, close - 1));
      rest.remove_prefix(close + 1);
    } else if (!unused.empty()) {
      value = unused.data();
      unused = unused.subspan(1);
    }
    if (value == nullptr) throw InputError("the format '{}' lacks an argument", excerpt(pattern.view()));

    FieldFormat format{.padded = skip_char(rest, '-') ? Side::Right : Side::Left};
    read_field_format(rest, format);
    if (format.type == 0) unsupported_format(pattern.view());
    Value field = format.type == 'r' ? to_repr(runtime, *value) : *value;
    if (format.type == 'r') format.type = 's';
    if (format.type == 'i') format.type = 'd';
    if (format.type == 'd' && field.is(Kind::Float)) field = truncate_to_integer(field.real());
    builder.append(format_field(runtime, field, format, pattern.view()));
  }
  if (!unused.empty() && !arguments.is(Kind::Dict) && !arguments.is(Kind::List)) {
    throw InputError("the format '{}' has too many arguments", excerpt(pattern.view()));
  }
  return builder.finish();
}

Value format_braces(const Call& call) {
  Runtime& runtime = call.runtime;
  const std::string_view pattern = call.self.view();
  runtime.step(pattern.size());
  StringBuilder builder(runtime);
  size_t next_index = 0;
  for (std::string_view rest = pattern; copy_until(builder, call.self, rest, "{}");) {
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      builder.append(rest.substr(0, 1));
      rest.remove_prefix(2);
      continue;
    }
    const size_t close = rest.find('}');
    if (close == 0 || close == std::string_view::npos) unsupported_format(pattern);
    std::string_view field = rest.substr(1, close - 1);
    rest.remove_prefix(close + 1);

    const std::string_view name = field.substr(0, field.find_first_of("!:"));
    field.remove_prefix(name.size());
    size_t index = name.empty() ? next_index++ : SIZE_MAX;
    const bool numbered =
        std::from_chars(name.data(), name.data() + name.size(), index).ptr == name.data() + name.size();
    const Value* found =
        numbered && index < call.positional.size() ? &call.positional[index] : call.keyword(name);
    if (found == nullptr) unsupported_format(pattern);
    Value value = *found;
    if (field.starts_with("!r") || field.starts_with("!s")) {
      value = field[1] == 'r' ? to_repr(runtime, value) : to_string(runtime, value);
      field.remove_prefix(2);
    }
    if (!field.empty() && !skip_char(field, ':')) unsupported_format(pattern);
    builder.append(format_field(runtime, value, read_brace_format(field, pattern), pattern));
  }
  return builder.finish();
}

}  // namespace baton::jinja
