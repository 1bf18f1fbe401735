#include "data/jinja/builtins.h"

#include <cmath>

#include "base/wording.h"
#include "data/jinja/operators.h"

namespace baton::jinja {

void Call::match(size_t required, std::span<const std::string_view> names,
                 std::span<std::optional<Value>> values) const {
  if (positional.size() > names.size()) throw InputError("'{}' is given too many arguments", name);
  std::ranges::copy(positional, values.begin());
  for (const Entry& entry : keywords) {
    const size_t index = std::ranges::find(names, entry.key.view()) - names.begin();
    if (index == names.size() || values[index]) {
      throw InputError("'{}' cannot take the argument '{}'", name, excerpt(entry.key.view()));
    }
    values[index] = entry.value;
  }
  for (size_t i = 0; i < required; ++i) {
    if (!values[i]) throw InputError("'{}' lacks the argument '{}'", name, names[i]);
  }
}

const Value* Call::keyword(std::string_view wanted) const {
  runtime.step(keywords.size() * (1 + wanted.size() / 8));
  const auto found = std::ranges::find(keywords, wanted, [](const Entry& entry) { return entry.key.view(); });
  return found == keywords.end() ? nullptr : &found->value;
}

Value Call::string(Value argument) const {
  if (!argument.is_string()) wrong_type(argument, fmt::format("be given to '{}' for a string", name));
  return argument;
}

std::optional<std::string_view> Call::text(const std::optional<Value>& argument) const {
  if (!argument || argument->is(Kind::None)) return std::nullopt;
  return string(*argument).view();
}

int64_t Call::integer(const std::optional<Value>& argument, int64_t otherwise) const {
  if (!argument || argument->is(Kind::None)) return otherwise;
  if (!argument->is_integer()) wrong_type(*argument, fmt::format("be given to '{}' for an integer", name));
  return argument->integer();
}

Builtin Method::of(Value value) const {
  if (value.is_string()) return of_string;
  if (value.is_indexed()) return of_list;
  if (value.is(Kind::Dict)) return of_dict;
  return value.is(Kind::Loop) ? of_loop : nullptr;
}

Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &NamedBuiltin::name);
  return found == table.end() ? nullptr : found->body;
}

void unknown_builtin(std::string_view what, std::string_view name) {
  throw InputError("the {} '{}' is not supported", what, excerpt(name));
}

bool enabled(const std::optional<Value>& flag) { return flag && truthy(*flag); }

Value truncate_to_integer(double number) {
  if (!(std::abs(number) < 0x1p63)) throw InputError("{} does not fit an integer of 64 bits", number);
  return Value::integer(static_cast<int64_t>(number));
}

Array<Value> entry_pairs(Runtime& runtime, const Dict& dict) {
  Array<Value> pairs;
  pairs.reserve(runtime, dict.entries.size);
  for (const Entry& entry : dict.entries) {
    pairs.push(runtime, Value::list(*runtime.make(std::array{entry.key, entry.value}), Kind::Tuple));
  }
  return pairs;
}

}  // namespace baton::jinja
