#pragma once

// The filters, tests, methods and global functions that a template can call, and how they get arguments.

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "data/jinja/value.h"

namespace baton::jinja {

struct Call {
  Runtime& runtime;
  std::string_view name;
  Value self;  // What is filtered or tested, or whose method this is.
  std::span<const Value> positional;
  std::span<const Entry> keywords;

  // Matches the arguments to the parameters of these names, of which the first `required` must be given.
  template <typename... Names>
  std::array<std::optional<Value>, sizeof...(Names)> bind(size_t required, Names... names) const {
    std::array<std::optional<Value>, sizeof...(Names)> values;
    match(required, std::array<std::string_view, sizeof...(Names)>{names...}, values);
    return values;
  }
  const Value* keyword(std::string_view wanted) const;

  // These check an argument's type. The last two take None for an argument that was not given.
  Value string(Value argument) const;
  std::optional<std::string_view> text(const std::optional<Value>& argument) const;
  int64_t integer(const std::optional<Value>& argument, int64_t otherwise = 0) const;

 private:
  void match(size_t required, std::span<const std::string_view> names,
             std::span<std::optional<Value>> values) const;
};

using Builtin = Value (*)(const Call&);

struct NamedBuiltin {
  std::string_view name;
  Builtin body;
};

// A global function, or a method that is bound to `self`.
struct Function {
  std::string_view name;
  Builtin body;
  Value self;
};

// The methods that share one name.
struct Method {
  std::string_view name;
  Builtin of_string = nullptr;
  Builtin of_list = nullptr;
  Builtin of_dict = nullptr;
  Builtin of_loop = nullptr;
  bool changes_list = false;  // transformers' sandbox hides the methods that change a value.
  bool changes_dict = false;

  Builtin of(Value value) const;
  bool changes(Value value) const {
    return value.is(Kind::List) ? changes_list : value.is(Kind::Dict) && changes_dict;
  }
};

// Each gives null for a name that it does not know.
Builtin find_filter(std::string_view name);
Builtin find_sequence_filter(std::string_view name);
Builtin find_test(std::string_view name);
Builtin find_global(std::string_view name);
const Method* find_method(std::string_view name);
Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name);

// `what` is "filter", "test" or "function".
[[noreturn]] void unknown_builtin(std::string_view what, std::string_view name);

// Whether an optional argument was given and is true.
bool enabled(const std::optional<Value>& flag);
Value truncate_to_integer(double number);
// A dict's entries, as tuples.
Array<Value> entry_pairs(Runtime& runtime, const Dict& dict);

}  // namespace baton::jinja
