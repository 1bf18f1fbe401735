// Truth, comparison and arithmetic.

#include "data/jinja/operators.h"

#include <array>
#include <cmath>
#include <compare>

#include "data/jinja/format.h"
#include "data/jinja/print.h"
#include "data/jinja/strings.h"

namespace baton::jinja {
namespace {

[[noreturn]] void wrong_operands(std::string_view verb, Value left, Value right) {
  for (const Value operand : {left, right}) {
    if (operand.is(Kind::Undefined)) wrong_type(operand, fmt::format("be {}", verb));
  }
  throw InputError("values of types {} and {} cannot be {}", type_name(left), type_name(right), verb);
}

bool same_sequence_type(Value left, Value right) {
  return left.kind() == right.kind() && (left.is(Kind::List) || left.is(Kind::Tuple));
}

std::partial_ordering order(Runtime& runtime, Value left, Value right) {
  const Runtime::Level level(runtime);
  if (left.is_integer() && right.is_integer()) return left.integer() <=> right.integer();
  if (left.is_number() && right.is_number()) return left.real() <=> right.real();
  if (left.is_string() && right.is_string()) {
    runtime.read(std::min(left.size(), right.size()));
    return left.view() <=> right.view();
  }
  if (!same_sequence_type(left, right)) wrong_operands("compared", left, right);
  for (size_t i = 0; i < std::min(left.size(), right.size()); ++i) {
    const Value a = left.items()[i];
    const Value b = right.items()[i];
    if (!equal(runtime, a, b)) return order(runtime, a, b);
  }
  return left.size() <=> right.size();
}

bool contains(Runtime& runtime, Value container, Value item) {
  if (container.is_string()) {
    if (!item.is_string()) wrong_type(item, "be looked for in a string");
    return find_first(runtime, container.view(), item.view()) != std::string_view::npos;
  }
  if (container.is(Kind::Dict)) {
    if (item.is(Kind::List) || item.is(Kind::Dict)) wrong_type(item, "be a key");
    return container.object<Dict>().find(runtime, item) != nullptr;
  }
  return std::ranges::any_of(elements(runtime, container), [&](Value other) {
    runtime.step();
    return equal(runtime, item, other);
  });
}

Value join_strings(Runtime& runtime, Value left, Value right) {
  if (left.size() == 0 || right.size() == 0) return (left.size() == 0 ? right : left).as(Kind::String);
  StringBuilder builder(runtime, left, right.size());
  builder.append(right);
  return builder.finish();
}

Value repeat(Runtime& runtime, Value sequence, int64_t count) {
  count = sequence.size() == 0 ? 0 : std::clamp<int64_t>(count, 0, INT32_MAX);
  if (sequence.is_string()) {
    runtime.check_string_size(sequence.size() * count);
    runtime.step(count);
    StringBuilder builder(runtime);
    while (count-- > 0) builder.append(sequence);
    return builder.finish();
  }
  Array<Value> items;
  items.reserve(runtime, sequence.size() * count);
  while (count-- > 0) items.append(runtime, sequence.items());
  return Value::list(items, sequence.kind());
}

double calculate_reals(Operator op, double a, double b) {
  if (op == Operator::Add) return a + b;
  if (op == Operator::Subtract) return a - b;
  if (op == Operator::Multiply) return a * b;
  if (op == Operator::Power ? a == 0 && b < 0 : b == 0) throw InputError("it divides by zero");
  if (op == Operator::Power) return std::pow(a, b);
  if (op == Operator::Divide) return a / b;
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return op == Operator::Modulo ? rest : std::round((a - rest) / b);
}

int64_t calculate_integers(Operator op, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflow = false;
  if (op == Operator::Add) {
    overflow = __builtin_add_overflow(a, b, &result);
  } else if (op == Operator::Subtract) {
    overflow = __builtin_sub_overflow(a, b, &result);
  } else if (op == Operator::Multiply) {
    overflow = __builtin_mul_overflow(a, b, &result);
  } else if (op == Operator::Power) {
    for (; b > 0; b /= 2) {
      if (b % 2 == 1) overflow |= __builtin_mul_overflow(result, a, &result);
      if (b > 1) overflow |= __builtin_mul_overflow(a, a, &a);
    }
  } else if (b == 0) {
    throw InputError("it divides by zero");
  } else if (a == INT64_MIN && b == -1) {
    overflow = true;
  } else {
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);  // C++ rounds toward zero, and Python down.
    result = op == Operator::Modulo ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
  }
  if (overflow) throw InputError("integers of more than 64 bits are not supported");
  return result;
}

}  // namespace

bool truthy(Value value) {
  if (value.is_integer()) return value.integer() != 0;
  if (value.is_string() || value.has_items()) return value.size() > 0;
  if (value.is_number()) return value.real() != 0;
  if (value.is(Kind::Dict)) return value.object<Dict>().entries.size > 0;
  return !value.is(Kind::Undefined) && !value.is(Kind::None);
}

bool equal(Runtime& runtime, Value left, Value right) {
  if (left.is_string() && right.is_string()) {
    if (left.size() != right.size()) return false;
    runtime.read(left.size());
    return left.view() == right.view();
  }
  const Runtime::Level level(runtime);
  if (left.is_number() && right.is_number()) return order(runtime, left, right) == 0;
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::Undefined) || left.is(Kind::None)) return true;
  if (left.has_items()) {
    runtime.step(std::min(left.size(), right.size()));
    return std::ranges::equal(left.items(), right.items(),
                              [&](Value a, Value b) { return equal(runtime, a, b); });
  }
  if (left.identity() == right.identity()) return true;
  if (!left.is(Kind::Dict)) return false;
  const Dict& other = right.object<Dict>();
  return left.object<Dict>().entries.size == other.entries.size &&
         std::ranges::all_of(left.object<Dict>().entries, [&](const Entry& entry) {
           const Value* value = other.find(runtime, entry.key);
           return value != nullptr && equal(runtime, entry.value, *value);
         });
}

bool less(Runtime& runtime, Value left, Value right) { return order(runtime, left, right) < 0; }

Value calculate(Runtime& runtime, Operator op, Value left, Value right) {
  if (op == Operator::Concatenate) {
    return join_strings(runtime, to_string(runtime, left), to_string(runtime, right));
  }
  if (op == Operator::Add && left.is_string() && right.is_string()) {
    if (left.is(Kind::String) && right.is(Kind::String)) return join_strings(runtime, left, right);
    return join_strings(runtime, escape_html(runtime, left), escape_html(runtime, right)).as(Kind::Markup);
  }
  if (left.is_number() && right.is_number()) {
    if (!left.is_integer() || !right.is_integer() || op == Operator::Divide ||
        (op == Operator::Power && right.integer() < 0)) {
      return Value::real(calculate_reals(op, left.real(), right.real()));
    }
    return Value::integer(calculate_integers(op, left.integer(), right.integer()));
  }
  if (op == Operator::Add && same_sequence_type(left, right)) {
    Array<Value> items;
    items.reserve(runtime, left.size() + right.size());
    items.append(runtime, left.items());
    items.append(runtime, right.items());
    return Value::list(items, left.kind());
  }
  if (op == Operator::Multiply) {
    if (left.is_integer()) std::swap(left, right);
    if (right.is_integer() && (left.is_string() || left.is(Kind::List) || left.is(Kind::Tuple))) {
      return repeat(runtime, left, right.integer());
    }
  }
  if (op == Operator::Modulo && left.is_string()) return format_percent(runtime, left, right);
  static constexpr std::array<std::string_view, 7> kVerbs = {
      "added", "subtracted", "multiplied", "divided", "divided", "divided", "raised to a power"};
  wrong_operands(kVerbs[static_cast<size_t>(op)], left, right);
}

bool compare(Runtime& runtime, Operator op, Value left, Value right) {
  switch (op) {
    case Operator::Equal:
      return equal(runtime, left, right);
    case Operator::NotEqual:
      return !equal(runtime, left, right);
    case Operator::Less:
      return order(runtime, left, right) < 0;
    case Operator::LessOrEqual:
      return order(runtime, left, right) <= 0;
    case Operator::Greater:
      return order(runtime, left, right) > 0;
    case Operator::GreaterOrEqual:
      return order(runtime, left, right) >= 0;
    default:
      return contains(runtime, right, left) == (op == Operator::In);
  }
}

}  // namespace baton::jinja
