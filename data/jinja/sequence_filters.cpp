// The filters of lists, dicts and other sequences.

#include <charconv>

#include "data/jinja/builtins.h"
#include "data/jinja/operators.h"
#include "data/jinja/print.h"
#include "data/jinja/strings.h"

namespace baton::jinja {
namespace sequence_filters {
namespace {

std::span<Value> each(const Call& call) {
  const std::span<Value> items = elements(call.runtime, call.self);
  call.runtime.step(items.size());
  return items;
}

Array<Value> copy_of(const Call& call) {
  Array<Value> items;
  items.append(call.runtime, each(call));
  return items;
}

// Follows a path such as "function.name" or "content.0". Unless it is None, `otherwise` stands in for
// whatever is undefined on the way.
Value follow(Runtime& runtime, Value item, const std::optional<Value>& path,
             Value otherwise = Value::none()) {
  const auto enter = [&](Value key) {
    item = subscript(runtime, item, key);
    if (item.is(Kind::Undefined) && !otherwise.is(Kind::None)) item = otherwise;
    return item;
  };
  if (!path || path->is(Kind::None)) return item;
  if (!path->is_string()) return enter(*path);
  runtime.read(path->size());
  const std::string_view text = path->view();
  for (size_t begin = 0; begin <= text.size();) {
    runtime.step();
    const size_t end = std::min(text.find('.', begin), text.size());
    uint32_t index = 0;
    const auto read = std::from_chars(text.data() + begin, text.data() + end, index);
    const bool numeric = read.ec == std::errc() && read.ptr == text.data() + end;
    enter(numeric ? Value::integer(index) : path->substring(begin, end));
    begin = end + 1;
  }
  return item;
}

Value sort_key(Runtime& runtime, Value item, const std::optional<Value>& path,
               const std::optional<Value>& case_sensitive) {
  const Value key = follow(runtime, item, path);
  return key.is_string() && !enabled(case_sensitive) ? change_case(runtime, key, Case::Lower) : key;
}

template <typename Key>
Value sorted(Runtime& runtime, std::span<const Value> items, bool descending, Key key_of) {
  Array<Entry> keyed;
  for (const Value item : items) keyed.push(runtime, {key_of(item), item});
  const auto before = [&](Value a, Value b) {
    return descending ? less(runtime, b, a) : less(runtime, a, b);
  };
  std::ranges::stable_sort(keyed, before, &Entry::key);
  Array<Value> result;
  for (const Entry& entry : keyed) result.push(runtime, entry.value);
  return Value::list(result);
}

Value count(const Call& call) {
  call.bind(0);
  return Value::integer(length(call.runtime, call.self));
}

Value list(const Call& call) {
  call.bind(0);
  return Value::list(elements(call.runtime, call.self));
}

Value first(const Call& call) {
  const std::span<Value> items = list(call).items();
  if (items.empty()) return {};
  if (call.self.is(Kind::Generator)) {
    call.self.object<Array<Value>>() = {items.data() + 1, static_cast<uint32_t>(items.size() - 1)};
  }
  return items.front();
}

Value last(const Call& call) {
  if (call.self.is(Kind::Generator)) wrong_type(call.self, "be read from its end");
  const std::span<Value> items = list(call).items();
  return items.empty() ? Value() : items.back();
}

Value reverse(const Call& call) {
  call.bind(0);
  if (call.self.is_string())
    return slice(call.runtime, call.self, Value::none(), Value::none(), Value::integer(-1));
  Array<Value> items = copy_of(call);
  std::ranges::reverse(items);
  return call.self.is(Kind::Generator) ? Value::list(items) : Value::generator(call.runtime, items);
}

Value join(const Call& call) {
  const auto [separator, path] = call.bind(0, "d", "attribute");
  const Value between = to_string(call.runtime, separator.value_or(Value()));
  const std::span<Value> items = each(call);
  StringBuilder builder(call.runtime);
  for (const Value& item : items) {
    if (&item != items.data()) builder.append(between);
    builder.append(to_string(call.runtime, follow(call.runtime, item, path)));
  }
  return builder.finish();
}

Value pairs(const Call& call) {
  call.bind(0);
  if (call.self.is(Kind::Undefined)) return Value::generator(call.runtime, {});
  if (!call.self.is(Kind::Dict)) wrong_type(call.self, "be given to 'items', which needs a dict");
  return Value::generator(call.runtime, entry_pairs(call.runtime, call.self.object<Dict>()));
}

Value dictsort(const Call& call) {
  const auto arguments = call.bind(0, "case_sensitive", "by", "reverse");
  if (!call.self.is(Kind::Dict)) wrong_type(call.self, "be given to 'dictsort', which needs a dict");
  const std::string_view by = call.text(arguments[1]).value_or("key");
  if (by != "key" && by != "value") throw InputError("'dictsort' sorts by key or by value");
  const Array<Value> items = entry_pairs(call.runtime, call.self.object<Dict>());
  return sorted(call.runtime, items, enabled(arguments[2]), [&](Value pair) {
    return sort_key(call.runtime, pair.items()[by == "key" ? 0 : 1], {}, arguments[0]);
  });
}

Value sort(const Call& call) {
  const auto arguments = call.bind(0, "reverse", "case_sensitive", "attribute");
  Runtime& runtime = call.runtime;
  Value path = arguments[2].value_or(Value::none());
  const Array<Value> paths =
      path.is_string() ? split(runtime, path, ",", -1, Side::Left) : Array<Value>{&path, 1};
  return sorted(runtime, each(call), enabled(arguments[0]), [&](Value item) {
    Array<Value> keys;
    for (const Value one : paths) keys.push(runtime, sort_key(runtime, item, one, arguments[1]));
    return Value::list(keys);
  });
}

Value unique(const Call& call) {
  const auto [case_sensitive, path] = call.bind(0, "case_sensitive", "attribute");
  Dict seen;
  Array<Value> kept;
  for (const Value item : each(call)) {
    seen.set(call.runtime, sort_key(call.runtime, item, path, case_sensitive), {});
    if (seen.entries.size > kept.size) kept.push(call.runtime, item);
  }
  return Value::generator(call.runtime, kept);
}

template <Operator kBeats>
Value extreme(const Call& call) {
  const auto [case_sensitive, path] = call.bind(0, "case_sensitive", "attribute");
  std::optional<Entry> best;
  for (const Value item : each(call)) {
    const Value key = sort_key(call.runtime, item, path, case_sensitive);
    if (!best || compare(call.runtime, kBeats, key, best->key)) best = {key, item};
  }
  return best ? best->value : Value();
}

Value sum(const Call& call) {
  const auto [path, start] = call.bind(0, "attribute", "start");
  Value total = start.value_or(Value::integer(0));
  for (const Value item : each(call)) {
    total = calculate(call.runtime, Operator::Add, total, follow(call.runtime, item, path));
  }
  return total;
}

Value batch(const Call& call) {
  const auto [line_count, fill] = call.bind(1, "linecount", "fill_with");
  const int64_t size = call.integer(line_count);
  if (size < 1) throw InputError("'batch' needs a size of at least 1");
  Array<Value> batches;
  for (std::span<Value> rest = each(call); !rest.empty();) {
    Array<Value> items;
    items.append(call.runtime, rest.first(std::min<size_t>(size, rest.size())));
    rest = rest.subspan(items.size);
    while (fill && !fill->is(Kind::None) && items.size < size) items.push(call.runtime, *fill);
    batches.push(call.runtime, Value::list(items));
  }
  return Value::generator(call.runtime, batches);
}

// The filter or test that is named by the argument at `index`, and which gets the arguments after it.
class NestedCall {
 public:
  NestedCall(const Call& outer, size_t index, Builtin (*find)(std::string_view), std::string_view what)
      : call_{outer.runtime, outer.string(outer.positional[index]).view(), Value(),
              outer.positional.subspan(index + 1), outer.keywords},
        body_(find(call_.name)) {
    if (body_ == nullptr) unknown_builtin(what, call_.name);
  }

  Value operator()(Value item) {
    const Runtime::Level level(call_.runtime);
    call_.self = item;
    return body_(call_);
  }

 private:
  Call call_;
  Builtin body_;
};

Value map(const Call& call) {
  Array<Value> results;
  if (!truthy(call.self)) return Value::generator(call.runtime, results);
  if (call.positional.empty()) {
    const auto [path, otherwise] = call.bind(1, "attribute", "default");
    for (const Value item : each(call)) {
      results.push(call.runtime, follow(call.runtime, item, path, otherwise.value_or(Value::none())));
    }
  } else {
    NestedCall filter(call, 0, find_filter, "filter");
    for (const Value item : each(call)) results.push(call.runtime, filter(item));
  }
  return Value::generator(call.runtime, results);
}

template <bool kKeep, bool kByAttribute>
Value select(const Call& call) {
  Array<Value> kept;
  if (!truthy(call.self)) return Value::generator(call.runtime, kept);
  if (kByAttribute && call.positional.empty())
    throw InputError("'{}' lacks the name of an attribute", call.name);
  const size_t index = kByAttribute ? 1 : 0;
  std::optional<NestedCall> test;
  if (index < call.positional.size()) test.emplace(call, index, find_test, "test");
  for (const Value item : each(call)) {
    const Value tested = kByAttribute ? follow(call.runtime, item, call.positional[0]) : item;
    if (truthy(test ? (*test)(tested) : tested) == kKeep) kept.push(call.runtime, item);
  }
  return Value::generator(call.runtime, kept);
}

constexpr NamedBuiltin kTable[] = {
    {"batch", batch},
    {"count", count},
    {"dictsort", dictsort},
    {"first", first},
    {"items", pairs},
    {"join", join},
    {"last", last},
    {"length", count},
    {"list", list},
    {"map", map},
    {"max", extreme<Operator::Greater>},
    {"min", extreme<Operator::Less>},
    {"reject", select<false, false>},
    {"rejectattr", select<false, true>},
    {"reverse", reverse},
    {"select", select<true, false>},
    {"selectattr", select<true, true>},
    {"sort", sort},
    {"sum", sum},
    {"unique", unique},
};

}  // namespace
}  // namespace sequence_filters

Builtin find_sequence_filter(std::string_view name) { return find_builtin(sequence_filters::kTable, name); }

}  // namespace baton::jinja
