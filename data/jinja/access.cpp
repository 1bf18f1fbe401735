// Lengths, iteration, attributes, subscripts and slices.

#include <utility>

#include "base/wording.h"
#include "data/jinja/builtins.h"
#include "data/jinja/operators.h"
#include "data/jinja/strings.h"

namespace baton::jinja {
namespace {

// Python's attributes, which come before a dict's items.
std::optional<Value> own_attribute(Runtime& runtime, Value value, Value name, const Method* method) {
  if (method != nullptr) {
    if (const Builtin body = method->of(value)) {
      return Value(Kind::Function, runtime.make(Function{method->name, body, value}));
    }
    if (method->changes(value)) return Value::undefined(name);
  }
  if (value.is(Kind::Namespace)) {
    if (const Value* found = value.object<Dict>().find(runtime, name.view())) return *found;
  } else if (value.is(Kind::Loop)) {
    const Loop& loop = value.object<Loop>();
    const std::string_view key = name.view();
    if (key == "index0") return Value::integer(loop.index);
    if (key == "index") return Value::integer(loop.index + 1);
    if (key == "first") return Value::boolean(loop.index == 0);
    if (key == "last") return Value::boolean(loop.index + 1 == loop.length);
    if (key == "length") return Value::integer(loop.length);
    if (key == "revindex0") return Value::integer(loop.length - loop.index - 1);
    if (key == "revindex") return Value::integer(loop.length - loop.index);
    if (key == "previtem" && loop.index > 0) return loop.previous;
    if (key == "nextitem" && loop.index + 1 < loop.length) return loop.next;
    if (key == "depth0") return Value::integer(0);
    if (key == "depth") return Value::integer(1);
  }
  return std::nullopt;
}

// The code points from `begin` to `end`, of a string that has `count`.
Value code_points(Value string, int64_t count, int64_t begin, int64_t end) {
  if (count == static_cast<int64_t>(string.size())) return string.substring(begin, end);
  const size_t first = byte_offset(string.view(), begin);
  return string.substring(first, first + byte_offset(string.view().substr(first), end - begin));
}

}  // namespace

int64_t length(Runtime& runtime, Value value) {
  if (value.has_items()) return static_cast<int64_t>(value.size());
  if (value.is(Kind::Dict)) return value.object<Dict>().entries.size;
  if (value.is(Kind::Undefined)) return 0;
  if (!value.is_string()) wrong_type(value, "have a length");
  runtime.read(value.size());
  return static_cast<int64_t>(count_code_points(value.view()));
}

std::span<Value> elements(Runtime& runtime, Value value) {
  if (value.has_items()) return value.items();
  Array<Value> items;
  if (value.is(Kind::Generator)) {
    std::swap(items, value.object<Array<Value>>());
  } else if (value.is(Kind::Dict)) {
    for (const Entry& entry : value.object<Dict>().entries) items.push(runtime, entry.key);
  } else if (value.is_string()) {
    items.reserve(runtime, value.size());
    for (size_t at = 0; at < value.size();) {
      const size_t end = at + byte_offset(value.view().substr(at), 1);
      items.push(runtime, value.substring(std::exchange(at, end), end));
    }
  } else if (!value.is(Kind::Undefined)) {
    wrong_type(value, "be looped over");
  }
  return {items.data, items.size};
}

Value attribute(Runtime& runtime, Value value, Value name, const Method* method_of_that_name) {
  if (value.is(Kind::Undefined))
    wrong_type(value, fmt::format("have the attribute '{}'", excerpt(name.view())));
  if (const auto own = own_attribute(runtime, value, name, method_of_that_name)) return *own;
  const Value* item = value.is(Kind::Dict) ? value.object<Dict>().find(runtime, name.view()) : nullptr;
  return item != nullptr ? *item : Value::undefined(name);
}

Value subscript(Runtime& runtime, Value value, Value key) {
  if (value.is(Kind::Dict)) {
    if (const Value* item = value.object<Dict>().find(runtime, key)) return *item;
  } else if (key.is_integer() && (value.is_indexed() || value.is_string())) {
    const int64_t count = length(runtime, value);
    const int64_t index = key.integer() + (key.integer() < 0 ? count : 0);
    if (index < 0 || index >= count) return {};
    return value.is_string() ? code_points(value, count, index, index + 1) : value.items()[index];
  } else if (value.is(Kind::Undefined)) {
    wrong_type(value, "have items");
  }
  if (!key.is_string()) return {};
  return own_attribute(runtime, value, key, find_method(key.view())).value_or(Value::undefined(key));
}

Value slice(Runtime& runtime, Value value, Value start, Value stop, Value step) {
  if (!value.is_indexed() && !value.is_string()) wrong_type(value, "be sliced");
  for (const Value bound : {start, stop, step}) {
    if (!bound.is_integer() && !bound.is(Kind::None)) wrong_type(bound, "be the bound of a slice");
  }
  const int64_t count = length(runtime, value);
  const int64_t stride = step.is(Kind::None) ? 1 : std::clamp(step.integer(), -count - 1, count + 1);
  if (stride == 0) throw InputError("the step of a slice cannot be zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const auto place = [&](Value bound, bool at_front) {
    if (bound.is(Kind::None)) return at_front ? lowest : lowest + count;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? count : 0), lowest, lowest + count);
  };
  const int64_t begin = place(start, stride > 0);
  const int64_t end = place(stop, stride < 0);
  if (stride == 1) {
    if (value.is_string()) return code_points(value, count, begin, std::max(begin, end));
    return Value::list(value.items().subspan(begin, std::max(begin, end) - begin), value.kind());
  }

  const std::span<Value> all = elements(runtime, value);
  Array<Value> chosen;
  chosen.reserve(runtime, std::abs((end - begin) / stride) + 1);
  for (int64_t i = begin; stride > 0 ? i < end : i > end; i += stride) {
    if (i < std::ssize(all)) chosen.push(runtime, all[i]);
  }
  if (!value.is_string()) return Value::list(chosen, value.kind());
  StringBuilder builder(runtime);
  for (const Value character : chosen) builder.append(character);
  return builder.finish();
}

}  // namespace baton::jinja
